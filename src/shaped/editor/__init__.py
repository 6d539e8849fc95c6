"""Fronts for the analysis where people work: a language server, notebook files, and an IPython extension."""
