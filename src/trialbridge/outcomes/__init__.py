"""The types of outcome. Nothing outside this package asks which one it has."""
