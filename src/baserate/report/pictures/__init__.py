"""From results to what a picture or the page's sliders show."""
