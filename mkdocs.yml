site_name: shaped
theme:
  name: material
