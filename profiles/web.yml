# Sessions, plugins and an inspector in the browser.
- extends: base
- insert:
    - {id: undo, name: policy-undo}
    - {id: ui, name: ui-web}
