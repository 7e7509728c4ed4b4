# Sessions, plugins and an inspector in the browser.
- extends: base
- insert:
    - {id: ui, name: ui-web}
