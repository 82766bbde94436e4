"""report.html: its statistics, its mesh previews, and its HTML, CSS and JavaScript sources in web/."""
