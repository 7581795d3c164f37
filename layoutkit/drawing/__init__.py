"""Pictures of layouts, values, errors and steps, from plain data.

`words` and `grids` say what there is to show, `panels` fills the grids in, and `svg` and `terminal` draw them.
"""

from layoutkit.drawing.pictures import error_map_html, layout_html, layout_svg, side_by_side, tensor_html, timeline_html

__all__ = ["error_map_html", "layout_html", "layout_svg", "side_by_side", "tensor_html", "timeline_html"]
