# Lists the models that can be used.
- extends: base
- insert:
    - {id: ui, name: ui-models}
