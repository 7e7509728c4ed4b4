# A run that needs no key and no network. Only the model is scripted: the tools, the sandbox and
# the reloads are real.
- extends: headless
- standalone: []
- insert:
    - id: demo
      name: ui-demo
      config:
        banner: |
          dsh-host demo. The model is scripted; the tools, the sandbox and the reloads are real.
          Task: `sh check.sh` fails. Fix it.
        args: [--model, scripted/demo, '`sh check.sh` fails. Fix it.']
        files:
          sum.sh: |
            total=0
            for number in "$@"; do
              total=$((total * number))
            done
            echo "$total"
          check.sh: |
            got=$(sh sum.sh 1 2 3)
            [ "$got" = 6 ] || { echo "FAIL: 1 + 2 + 3 gave $got"; exit 1; }
            echo "PASS: 1 + 2 + 3 gave $got"
        cues:
          look:
            say: Swapping the loop in the middle of the turn.
            layer: |
              - id: loop
                name: loop-plan
                config: {check: sh check.sh}
          fix:
            say: Pointing the loop at a truncated library.
            layer: |
              - id: loop
                name: ./libbroken.so

    - id: scripted
      name: model-replay
      config:
        script:
          - text: I will run the check first.
            calls: [{name: bash, arguments: {command: sh check.sh}}]
          - calls: [{id: look, name: read, arguments: {file_path: sum.sh}}]
          - text: It multiplies where it should add. I will try to change that at once.
            calls: [{name: edit, arguments: &fix {file_path: sum.sh, old_string: total * number, new_string: total + number}}]
          - text: 'Plan: 1. Make sum.sh add. 2. Verify with `sh check.sh`.'
          - text: Now I can write.
            calls: [{id: fix, name: edit, arguments: *fix}]
          - text: I will also try to leave a copy outside the workspace.
            calls: [{name: bash, arguments: {command: cp sum.sh ../sum.sh}}]
          - text: The fix is in.
          - calls: [{name: bash, arguments: {command: sh check.sh}}]
          - text: 'Fixed: sum.sh multiplied where it should have added. `sh check.sh` now passes.'
