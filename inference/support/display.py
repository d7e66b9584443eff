"""One way to show a result: as a short table in the terminal and in Jupyter."""

from html import escape
from typing import Any


class Summarised:
    """A result that shows itself as labelled rows."""

    def summary(self) -> dict[str, Any]:
        """Return the main fields as plain values."""
        raise NotImplementedError

    def _title(self) -> str:
        return type(self).__name__

    def _rows(self) -> dict[str, str]:
        return {
            name: f"{value:.6g}" if isinstance(value, float) else str(value)
            for name, value in self.summary().items()
        }

    def __str__(self) -> str:
        rows = self._rows()
        width = max(map(len, rows))
        return "\n".join([self._title(), *(f"  {k:<{width}}  {v}" for k, v in rows.items())])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        left = ' style="text-align:left"'
        rows = "".join(
            f"<tr><th{left}>{escape(name)}</th><td{left}>{escape(value)}</td></tr>"
            for name, value in self._rows().items()
        )
        # The class keeps MathJax from reading dollar signs in a name as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption{left}>{escape(self._title())}'
            f"</caption>{rows}</table>"
        )
