# walhouse judges its own health, so these hold no limit of their own. They expect the scrape job to be named "walhouse".
groups:
  - name: walhouse
    rules:
      # One alert for each health rule that fails, told apart by the label "rule".
      - alert: WalhouseRuleFailing
        expr: walhouse_rule_failing == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.title }}"
          description: "Run `walhouse status --check`, or open the page at {{ $labels.instance }}."
          runbook: "docs/runbook.md#{{ $labels.rule }}"

      # A process that has died cannot say so.
      - alert: WalhouseDown
        expr: up{job="walhouse"} == 0 or absent(up{job="walhouse"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "walhouse does not answer"
          description: "If it is `walhouse run` that has stopped, the slot holds WAL and can fill the disk of Postgres."
          runbook: "docs/runbook.md#silent-poller"
