rule_files: [../../deploy/prometheus-rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'walhouse_rule_failing{job="walhouse",instance="a:9477",rule="lag",title="ClickHouse is behind"}'
        values: 0 1 0 1 1 1 1 0 0 0 0 0
      - series: 'up{job="walhouse",instance="a:9477"}'
        values: 1 1 1 1 1 1 1 1 0 0 0 0
    alert_rule_test:
      - { eval_time: 2m, alertname: WalhouseRuleFailing, exp_alerts: [] }
      - eval_time: 6m
        alertname: WalhouseRuleFailing
        exp_alerts:
          - exp_labels: { severity: warning, job: walhouse, instance: "a:9477", rule: lag, title: ClickHouse is behind }
            exp_annotations:
              summary: ClickHouse is behind
              description: "Run `walhouse status --check`, or open the page at a:9477."
              runbook: "docs/runbook.md#lag"
      - { eval_time: 7m, alertname: WalhouseRuleFailing, exp_alerts: [] }
      - { eval_time: 7m, alertname: WalhouseDown, exp_alerts: [] }
      - eval_time: 11m
        alertname: WalhouseDown
        exp_alerts:
          - exp_labels: { severity: critical, job: walhouse, instance: "a:9477" }
            exp_annotations:
              summary: walhouse does not answer
              description: "If it is `walhouse run` that has stopped, the slot holds WAL and can fill the disk of Postgres."
              runbook: "docs/runbook.md#silent-poller"
