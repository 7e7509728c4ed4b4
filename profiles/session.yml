# Everything that can be done with stored sessions.
- standalone: [store, budget]
- insert:
    - {id: store, name: store-jsonl}
    - {id: session, name: core-session}
    - {id: budget, name: policy-budget}
    - {id: ui, name: ui-session}
