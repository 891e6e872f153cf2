"""One or two profiles as a web page that needs nothing but itself."""

from tilewright.report.page import write_report

__all__ = ["write_report"]
