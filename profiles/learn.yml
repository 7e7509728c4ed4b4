# Proposes lessons from stored sessions.
- standalone: [store]
- insert:
    - {id: store, name: store-jsonl}
    - {id: session, name: core-session}
    - {id: ui, name: observe-learner, config: {command: true}}
