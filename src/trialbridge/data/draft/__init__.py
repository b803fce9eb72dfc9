"""`init`: a first plan, drafted from the files."""
