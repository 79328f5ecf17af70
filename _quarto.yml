# web/build.py runs every page into _build/site, with nbs/ as its root, and renders it there with this file.
project:
  type: website
  output-dir: _site
  resources: [assets/*.js, assets/model.*]

bibliography: paper/references.bib
citeproc: true
link-citations: true

website:
  title: relcomp
  favicon: assets/icon.svg
  page-navigation: true
  navbar:
    left:
      - { text: The finding, href: index.qmd }
      - { text: Explore, href: explore.qmd }
      - { text: Paper, href: paper/paper.qmd }
      - { text: Chapters, href: 1_toy/01_task.qmd }
      - { text: Manual, href: guide/rebuild.qmd }
  page-footer: By the relcomp contributors. An independent replication; the original's authors had no part in it. MIT licence.
  sidebar:
    - title: Chapters
      collapse-level: 1
      contents:
        - { section: The toy, contents: 1_toy/*.qmd }
        - { section: The measures, contents: 2_measure/*.qmd }
        - { section: The circuit, contents: 3_circuit/*.qmd }
        - { section: Sparse autoencoders, contents: 4_sae/*.qmd }
        - { section: The replication, contents: 5_study/*.qmd }
        - { section: Beyond the paper, contents: 6_beyond/*.qmd }
        - { section: Tools, contents: 7_tools/*.qmd }
        - section: Runs
          contents: [{ auto: 8_runs/*.qmd }, profiles.qmd, results.qmd]
        - { section: Figures, contents: 9_report/*.qmd }
    - title: Manual
      contents:
        - guide/rebuild.qmd
        - guide/tutorial.qmd
        - guide/change.qmd
        - guide/audit.qmd
        - guide/bridges.qmd
        - guide/format.qmd
        - guide/architecture.qmd
        - guide/performance.qmd
        - cli.qmd
        - api.qmd
        - guide/contributing.qmd

format:
  html:
    theme: [default, assets/site.scss]
    toc: true
    html-math-method: mathml
    code-overflow: wrap
    grid: { sidebar-width: 230px, body-width: 860px, margin-width: 170px }
    include-after-body:
      text: <script src="/assets/site.js"></script>
