# Only `nbdev_docs` and `nbdev_preview` read this file. They would render the pages without running them, so it stops them.
# The site's settings are in ../_quarto.yml.
project:
  type: website
  pre-render: sh -c "echo 'These pages have to run first. Use make paper to build the site, or make preview to edit it.' >&2; exit 2"
