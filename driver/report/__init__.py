"""One or two profiles as a web page that needs nothing but itself."""

from tilewright.report.page import PAGE, render_report

__all__ = ["PAGE", "render_report"]
