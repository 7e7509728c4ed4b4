# JSON-RPC on standard input and output, for programs.
- extends: base
- insert:
    - {id: ui, name: ui-sdk}
