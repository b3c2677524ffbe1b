"""Results for people: the verdict, the terminal's table, figures and the HTML page."""

__all__: list[str] = []
