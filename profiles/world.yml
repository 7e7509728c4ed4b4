# The far end of a `world-remote` row: this machine's world, on standard input and output.
- standalone: [sandbox, bwrap, seatbelt, far-world]
- insert:
    - {id: sandbox, name: sandbox-landlock}
    - {id: bwrap, name: sandbox-bwrap}
    - {id: seatbelt, name: sandbox-seatbelt}
    # Not `world`, which a home that both machines share would make remote again.
    - {id: far-world, name: world-local}
    - {id: ui, name: world-remote, config: {role: far-end}}
