import pytest

from fmrl_jax.reports import drawing


@pytest.mark.parametrize("values", [(0.001, 20), (0.02, 0.06)])
def test_a_logarithmic_axis_is_labelled_with_plain_numbers(values):
    with drawing.house_style():
        figure, axes, _ = drawing.pair()
        axes.plot(values)
        drawing.log_axis(axes, "y")
        figure.draw_without_rendering()
    texts = [label.get_text() for label in axes.get_yticklabels(which="both")]
    numbers = [float(text.replace("\N{MINUS SIGN}", "-")) for text in texts if text]
    assert sum(values[0] <= number <= values[1] for number in numbers) >= 3
