# Many tasks at once, each in its own copy of a workspace.
- extends: base
- {id: ask, disabled: true}
- {id: common, disabled: true}
- {id: extend, disabled: true}
- insert:
    - {id: ui, name: ui-batch}
