# Every replica reports a virtual host's figures, so rules about messages take the maximum, not the sum.
groups:
  - name: leveret-cluster
    rules:
      - alert: LeveretNodeDown
        expr: up{job=~"leveret.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: The others go on while they are a majority. Bring it back before another fails.
      - alert: LeveretPeerUnreachable
        expr: leveret_peer_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no link with {{ $labels.peer }}"
          description: If both nodes run, check the network between their peer ports.
      - alert: LeveretNoLeader
        expr: max by (job, vhost) (leveret_raft_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.vhost "The catalog" }} has no leader'
          description: Nothing is confirmed or delivered until a majority of its replicas is back.
      - alert: LeveretVirtualHostUnserved
        expr: leveret_vhost_serving == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} does not serve {{ or $labels.vhost "the catalog" }}'
          description: The console's cluster page and the node's log say why.
      - alert: LeveretFrequentElections
        expr: max by (job, vhost) (changes(leveret_raft_term[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.vhost "The catalog" }} keeps changing its leader'
          description: Look for a slow disk, a starved processor or a failing network.
      - alert: LeveretReplicaLagging
        # Against the others' index of a minute ago, since nodes are scraped at different moments.
        expr: >-
          leveret_raft_applied_index
          < on (job, vhost) group_left () max by (job, vhost) (leveret_raft_applied_index offset 1m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is over a minute behind in {{ or $labels.vhost "the catalog" }}'
          description: If another replica fails now, confirms wait until this one has caught up.

  - name: leveret-resources
    rules:
      - alert: LeveretPublishersBlocked
        expr: leveret_alarm == 1
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.resource }} alarm of {{ $labels.instance }} blocks publishers"
          description: Consumers still work. Drain or purge queues, or give the node more room.
      - alert: LeveretDiskFillingUp
        expr: predict_linear(leveret_disk_free_bytes[30m], 4 * 3600) < leveret_disk_free_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} raises its alarm within four hours"
          description: Find the queue that grows, on the dashboard or in the console.
      - alert: LeveretMemoryNearLimit
        expr: leveret_memory_bytes / (leveret_memory_limit_bytes > 0) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit"
          description: At the limit, publishers are blocked.
      - alert: LeveretConnectionsNearLimit
        expr: leveret_connections / leveret_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is close to max_connections"
          description: Look for a program that opens connections and never closes them.

  - name: leveret-messages
    rules:
      - alert: LeveretMessagesParked
        expr: max by (job, vhost, queue) (leveret_queue_messages{state="parked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has {{ $value }} parked messages"
          description: They ran out of deliveries or could not be dead-lettered. Redrive or discard them.
      - alert: LeveretQueueStuck
        expr: >-
          max by (job, vhost, queue) (leveret_queue_oldest_message_age_seconds) > 600
          and max by (job, vhost, queue) (increase(leveret_queue_acked_total[10m])) == 0
          and max by (job, vhost, queue) (leveret_queue_paused) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages wait in {{ $labels.queue }} in {{ $labels.vhost }}, and none is acked"
          description: The queue's page in the console says why.
      - alert: LeveretMessagesUnroutable
        expr: max by (job, vhost) (increase(leveret_messages_unroutable_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages published in {{ $labels.vhost }} reach no queue"
          description: Try their routing key on the console's routing page.
      - alert: LeveretPublishesRefused
        expr: max by (job, vhost) (increase(leveret_messages_refused_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A full queue in {{ $labels.vhost }} refuses publishes"
          description: The console's overview names it.
