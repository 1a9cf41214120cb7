"""The stated limits. Input past one is refused quickly; docs/limits.md gives the reasons."""

LINE_BYTES = 16 << 20
COLUMNS = 20_000
RARE_COLUMNS = 512  # beyond it, the rare or late keys of records and the columns of a sparse matrix are sparse terms
TERMS = 4_096
NAMED_LEVELS = 65_536
WIDE_LEVELS = 5_000_000
HASHED_LEVELS = 1 << 18
SLOPE_LEVELS = 512
LEVEL_SUMS = 150_000_000  # an absorbed column's levels times the other terms, at 16 bytes each
WINDOW_ROWS = 2_000_000
GROUPS = 1_000_000
GROUP_LEARNER_BYTES = 2 << 30  # in all
GROUP_SUMS = 1 << 26  # groups times pairs of terms, at 16 bytes each
HISTORY_ROWS = 20_000_000  # that lag and trailing keep, over all groups
HISTORY_CELLS = 80_000_000  # those rows, times two more than the expressions that are kept
CLASSES = 1_000
CLASS_TERMS = 1 << 20  # classes times terms, in an exact fit
SUBSET_TERMS = 40
CLUSTER_CELLS = 1 << 28  # numbers: clusters times terms
VALIDATED_TERMS = 250_000  # for cv by Newton steps, which holds some hundreds of fits
MODEL_BYTES = 4 << 30
MODEL_JSON_BYTES = 256 << 20
