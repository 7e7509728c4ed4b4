# Does one task in the current folder, and prints the answer.
- extends: base
- {id: ask, disabled: true}
- {id: common, disabled: true}
- {id: extend, disabled: true}
- insert:
    - {id: ui, name: ui-headless}
