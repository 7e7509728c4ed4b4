# A conversation in the terminal.
- extends: base
- insert:
    - {id: undo, name: policy-undo}
    - {id: ui, name: ui-chat}
