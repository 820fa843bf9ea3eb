"""The atlas: a template, and a deformation from it to each subject."""
