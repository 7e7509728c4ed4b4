# An agent with no interface. Give it work with `dsh-host ctl send`, or extend it.
- insert:
    - {id: store, name: store-jsonl}
    - {id: session, name: core-session}
    - {id: secrets, name: core-secrets}
    - {id: http, name: core-http}
    - {id: prompt, name: core-prompt}
    - {id: tools, name: core-tools}
    - {id: models, name: core-models}
    - {id: agents, name: core-agents}
    - {id: loop, name: loop-react}
    - {id: compaction, name: policy-compaction}
    - {id: invariants, name: observe-invariants, disabled: '${DSH_SKIP_INVARIANTS:-true}'}
    - {id: retry, name: policy-retry}
    - {id: approval, name: policy-approval}
    - {id: budget, name: policy-budget}

    # Each row is one provider, named by its id. Those that `dsh-host models` adds need no row.
    - id: deepseek
      name: model-openai
      config:
        baseUrl: ${DEEPSEEK_BASE_URL:-https://api.deepseek.com}
        apiKeyEnv: DEEPSEEK_API_KEY
    - id: openai
      name: model-openai
      config:
        baseUrl: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
        apiKeyEnv: OPENAI_API_KEY
    - id: anthropic
      name: model-anthropic
      config:
        baseUrl: ${ANTHROPIC_BASE_URL:-https://api.anthropic.com}
        apiKeyEnv: ANTHROPIC_API_KEY
    - id: openrouter
      name: model-openai
      config:
        baseUrl: ${OPENROUTER_BASE_URL:-https://openrouter.ai/api/v1}
        apiKeyEnv: OPENROUTER_API_KEY
    - id: ollama
      name: model-openai
      config:
        baseUrl: ${OLLAMA_HOST:-127.0.0.1}/v1
        defaultPort: 11434
    - id: llama-cpp
      name: model-openai
      config:
        baseUrl: ${LLAMA_ARG_HOST:-127.0.0.1}:${LLAMA_ARG_PORT:-8080}/v1
        apiKeyEnv: LLAMA_API_KEY
        apiKeyOptional: true

    # The best one that works on this machine is used.
    - {id: sandbox, name: sandbox-landlock}
    - {id: bwrap, name: sandbox-bwrap}
    - {id: seatbelt, name: sandbox-seatbelt}
    - {id: world, name: world-local}
    - {id: bash, name: tool-bash}
    - {id: files, name: tool-files}
    - {id: image, name: tool-image}
    - {id: terminal, name: tool-terminal}
    - {id: lsp, name: tool-lsp}
    - {id: web, name: tool-web}
    - {id: skill, name: tool-skill}
    - {id: todo, name: tool-todo}
    - {id: ask, name: tool-ask}
    - {id: subagent, name: tool-subagent}
    - {id: extend, name: tool-extend}
    - {id: code, name: tool-code, disabled: true}
    # These start once their file exists.
    - {id: mcp, name: tool-mcp, configFile: <home>/mcp.json}
    - {id: hooks, name: policy-hooks, configFile: <home>/hooks.json}
    - {id: learned, name: observe-learner, configFile: <home>/learned.json}
    - {id: common, name: ui-common}
    - {id: control, name: ui-control}
