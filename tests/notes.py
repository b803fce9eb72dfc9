"""Finding a note by its code, its studies and its values."""


def noted(source, code, *studies, **values):
    """The first such note of a result, of loaded data, or of a list; or None."""
    notes = getattr(source, "coded_notes", None) or getattr(source, "notes", source)
    for note in notes:
        alike = note.code == code and set(studies) <= set(note.studies)
        if alike and all(note.values[key] == value for key, value in values.items()):
            return note
    return None


def doubted(source, code, *studies, **values):
    doubts = [note for note in source.coded_notes if note.severity == "doubt"]
    return noted(doubts, code, *studies, **values)


def needs_a_trip(fit):
    return doubted(fit, "unsettled") or doubted(fit, "own_fits_pooled")
