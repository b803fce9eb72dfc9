"""The units of randomisation in a cluster trial."""

from dataclasses import replace

import numpy as np

from trialbridge.core import Floats, InputError, Ints, count, listing, note
from trialbridge.data.canonical import content_order
from trialbridge.data.read.columns import Text
from trialbridge.data.studies import Encoding, Study

FEWEST_IN_ARM = 3
FEW = 10


def with_clusters(study: Study, labels: Text, column: str, encoding: Encoding) -> Study:
    """`labels` has the study's rows. If all are empty, or all differ, patients were randomised."""
    where = f"Study '{study.name}'"
    codes, first, cluster = np.unique(labels.codes, return_index=True, return_inverse=True)
    if 0 < (empty := int(np.count_nonzero(labels.codes < 0))) < len(cluster):
        raise InputError(
            f"{where} has no '{column}' in {count(empty, 'row')}, but has one in its others. Fill "
            "them in; a patient who was randomised alone takes a label of their own."
        )
    if empty or len(codes) == len(cluster):
        alone = note("not_clustered", [study.name], column=column)
        return replace(study, notes=(*study.notes, alone))
    arm = study.arm[first]
    if len(mixed := np.unique(cluster[study.arm != arm[cluster]])):
        raise InputError(
            f"{where} has {count(len(mixed), 'cluster')} in more than one arm, such as "
            f"{listing(sorted(labels.names[code] for code in codes[mixed])[:3])} in '{column}'. "
            "Correct the arms or, if each arm numbers its own clusters, give them distinct labels. "
            "If patients were randomised within these units, remove the key cluster. Crossover and "
            "stepped-wedge designs are not supported."
        )
    observed = np.bincount(arm[np.unique(cluster[~np.isnan(study.y)])], minlength=len(study.arms))
    for name, clusters in zip(study.arms, observed.tolist(), strict=True):
        if 0 < clusters < FEWEST_IN_ARM:  # An arm without outcomes has a message of its own.
            raise InputError(
                f"{where} has too few clusters: arm '{name}' has {clusters} with an outcome, and "
                f"needs {FEWEST_IN_ARM} to tell treatment from the differences between clusters. "
                f"Check that '{column}' is what was randomised, merge arms, or leave the study out."
            )
    few = [note("few_clusters", [study.name], clusters=int(observed.sum()))]
    notes = (*study.notes, *few) if observed.sum() < FEW else study.notes
    return replace(study, cluster=_by_content(study, cluster, arm, encoding), notes=notes)


def _by_content(study: Study, cluster: Ints, arm: Ints, encoding: Encoding) -> Ints:
    """Numbered by arm and by their patients, so that no label or order of rows moves a fold."""
    last = [study.y, *([] if study.exposure is None else [study.exposure]), *study.ancillary]
    order = content_order(study.x, encoding, *last)
    differs = np.zeros(len(order) - 1, bool)
    for column in (*study.x.T, *last):
        values = np.nan_to_num(column[order], nan=np.inf)
        differs |= values[1:] != values[:-1]
    ranks = np.append(0, np.cumsum(differs))
    # Sums of these roots all but never tie, unless two clusters hold the same rows.
    totals = np.bincount(cluster[order], np.sqrt(ranks + np.pi))
    return np.argsort(np.lexsort([totals, arm]))[cluster]


def within_clusters(x: Floats, cluster: Ints | None) -> Floats:
    """The columns that describe patients, and not whole clusters."""
    if cluster is None:
        return x
    first = np.unique(cluster, return_index=True)[1][cluster]
    return x[:, [bool((np.abs(column - column[first]) > 0).any()) for column in x.T]]
