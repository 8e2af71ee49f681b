import random

from tf2ir.inspection.placement import place


def test_boxes_do_not_overlap_and_no_edge_runs_through_one():
    for seed in range(200):
        rng = random.Random(seed)
        sources = [rng.choices(range(k), k=rng.choice([0, 1, 1, 2, 4])) if k else [] for k in range(rng.randint(1, 40))]
        cells = place(sources)
        assert len(set(cells)) == len(cells)
        for (row, _), listed in zip(cells, sources, strict=True):
            for top, column in (cells[source] for source in listed):
                assert top < row
                assert set(cells).isdisjoint((between, column) for between in range(top + 1, row))


def test_residual_blocks_do_not_drift_sideways():
    sources = [[]]
    for start in range(0, 300, 3):
        sources += [[start], [start + 1], [start + 2, start]]
    assert {column for _, column in place(sources)} == {0, 1}


def test_the_edge_that_closes_a_loop_is_passed_over():
    assert place([[], [0, 2], [1]]) == [(0, 0), (1, 0), (2, 0)]
