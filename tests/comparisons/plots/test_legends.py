"""Legends under a figure."""

from matplotlib import pyplot

from comparisons.plots.style import PAGE_WIDTH, new_figure, shared_legend


def test_long_labels_stay_within_the_figure():
    figure, axes = new_figure(1, 1, height=3.1, width=PAGE_WIDTH)
    for k in range(8):
        axes[0, 0].plot([0, 1], label=f"least reverse KL found: class {k} of the agents")
    (legend,) = shared_legend(figure, 4).legends
    assert len(legend.get_texts()) == 8
    assert legend.get_window_extent().width <= figure.bbox.width
    pyplot.close(figure)
