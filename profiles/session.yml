# Everything that can be done with stored sessions.
- standalone: [store, models, budget]
- insert:
    - {id: store, name: store-jsonl}
    - {id: session, name: core-session}
    - {id: models, name: core-models}
    - {id: budget, name: policy-budget}
    - {id: ui, name: ui-session}
