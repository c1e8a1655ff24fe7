groups:
  - name: crossdock-node
    rules:
      - alert: CrossdockDown
        expr: up{job="crossdock"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: CrossdockPublishersBlocked
        expr: crossdock_disk_alarm == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is short of disk space, and blocks publishers."
          description: Make room, or drain or purge the largest queues.

      - alert: CrossdockShortOfMemory
        expr: crossdock_memory_alarm == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is short of memory, and blocks publishers."
          description: See crossdock_memory_used_bytes for the cause, or raise memory.limit.

      - alert: CrossdockDiskFillingUp
        expr: predict_linear(crossdock_disk_free_bytes[30m], 4 * 3600) < crossdock_disk_free_floor_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate {{ $labels.instance }} blocks publishers within four hours."

      - alert: CrossdockSlowDisk
        expr: histogram_quantile(0.99, rate(crossdock_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One sync in a hundred on {{ $labels.instance }} takes {{ $value | humanizeDuration }} or more."

      - alert: CrossdockFewFilesLeft
        expr: crossdock_open_files / crossdock_max_files > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its limit on open files."

      - alert: CrossdockRefusingClients
        expr: rate(crossdock_refusals_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing clients: {{ $labels.reason }}."

      - alert: CrossdockSeriesOmitted
        expr: crossdock_series_omitted > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} leaves its emptiest queues out of the metrics."
          description: Raise http.metrics_max_series to see them all.

  - name: crossdock-messages
    rules:
      - alert: CrossdockQueueStopped
        expr: crossdock_queue_stopped == 1
        labels: { severity: critical }
        annotations:
          summary: "Queue {{ $labels.queue }} in {{ $labels.vhost }} cannot read its next message."
          description: The log says why. The read is tried again every 5 s.

      - alert: CrossdockDamagedMessages
        expr: crossdock_messages_damaged > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has set aside {{ $value }} messages that it cannot read."
          description: "`crossdock status` names the queues. Stop the broker and run `crossdock check`."

      - alert: CrossdockGroupMissedMessages
        expr: increase(crossdock_group_unread_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention removes messages of {{ $labels.topic }} that group {{ $labels.group }} has not read."

      - alert: CrossdockUndecidedTransactions
        expr: increase(crossdock_transactions_undecided_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has given up on transactions that no producer decided."
          description: They are kept in the topics whose names begin with %UNDECIDED%.

      - alert: CrossdockQueueStuck
        expr: >-
          crossdock_queue_oldest_message_age_seconds{type!="stream"} > 900 and crossdock_queue_consumers > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            Queue {{ $labels.queue }} in {{ $labels.vhost }} has consumers, but its oldest message has waited
            {{ $value | humanizeDuration }}.
          description: "`crossdock peek` shows the message."

      - alert: CrossdockQueueLostItsConsumers
        expr: >-
          crossdock_queue_messages_ready{type!="stream"} > 0 and crossdock_queue_consumers == 0
          and max_over_time(crossdock_queue_consumers[1h]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} in {{ $labels.vhost }} holds {{ $value }} messages, and its consumers are gone."

      - alert: CrossdockDeadLetters
        expr: increase(crossdock_queue_dead_lettered_total[10m]) > 0
        labels: { severity: info }
        annotations:
          summary: "Messages die in queue {{ $labels.queue }} in {{ $labels.vhost }}."
          description: "`crossdock peek` on the dead-letter queue shows why, and `crossdock redrive` sends them back."

      - alert: CrossdockUnroutableMessages
        expr: rate(crossdock_messages_unroutable_dropped_total{protocol="amqp"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops AMQP messages that reach no queue."
          description: "`crossdock route` shows why a binding does not match."

      - alert: CrossdockGroupFallingBehind
        expr: crossdock_group_lag_messages > 1000 and deriv(crossdock_group_lag_messages[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} messages behind on {{ $labels.topic }}, and losing ground."

  - name: crossdock-cluster
    rules:
      - alert: CrossdockNoLeader
        expr: crossdock_raft_has_leader == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} knows no leader of group {{ $labels.group }}."

      - alert: CrossdockMemberOffline
        expr: crossdock_raft_members_online < crossdock_raft_members and crossdock_raft_leader == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is down to {{ $value }} members."

      - alert: CrossdockLinkDown
        expr: crossdock_link_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} link {{ $labels.link }} in {{ $labels.vhost }} is not connected."
