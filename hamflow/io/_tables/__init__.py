"""Tables of numbers, as text or as .npy arrays.

`text` and `npy` are the formats. `grid` cuts a text table into `cells`, with the help of
`delimiter`, `comments`, `top` and `headings`; `summary` drops a row of totals. Then its coordinates
are chosen (`columns`, by the words of `header`), and its rows are sorted into shapes (`specimens`
and `visits`). Each shape keeps the table's `form`, which `writing` gives back. `deformetrica` and
`bigwarp` are two programs' own tables. `records` reads the same files as samples to learn from, and
`frames` reads pandas' data frames.
"""
