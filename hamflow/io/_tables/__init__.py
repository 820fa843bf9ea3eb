"""Tables of numbers, as text or as .npy arrays.

The two formats are `text` and `npy`. A text table is read in three steps.

First, `cutting` turns the lines into a `TextTable` of `cells`. It asks `delimiter` what separates
the cells, `comments` which lines are data, `top` where the header is, and `headings` how to join a
header of several rows.

Second, `columns` chooses the coordinates, by the words that `header` knows or else by the values.
Third, `specimens` and `visits` sort the rows into shapes.

Each shape remembers the table's `form`, so that `writing` can give the same table back.
`deformetrica` and `bigwarp` read the tables of those two programs. `records` reads a table as
samples to learn from, and `frames` reads pandas' data frames.
"""
