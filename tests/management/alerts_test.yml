# For `promtool test rules`: a quiet cluster raises nothing, and each trouble raises its own alert.
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'up{job="leveret", instance="a"}', values: 1x30}
      - {series: 'leveret_peer_up{job="leveret", instance="a", peer="b"}', values: 1x30}
      - {series: 'leveret_raft_leader{job="leveret", instance="a", vhost="/"}', values: 1x30}
      - {series: 'leveret_raft_leader{job="leveret", instance="b", vhost="/"}', values: 0x30}
      - {series: 'leveret_raft_term{job="leveret", instance="a", vhost="/"}', values: 1x20 2x10}
      - {series: 'leveret_raft_applied_index{job="leveret", instance="a", vhost="/"}', values: 500+9000x30}
      - {series: 'leveret_raft_applied_index{job="leveret", instance="b", vhost="/"}', values: 0+9000x30}
      - {series: 'leveret_memory_bytes{job="leveret", instance="a"}', values: 100x30}
      - {series: 'leveret_memory_limit_bytes{job="leveret", instance="a"}', values: 0x30}
      - {series: 'leveret_queue_oldest_message_age_seconds{job="leveret", vhost="/", queue="q"}', values: 900x30}
      - {series: 'leveret_queue_acked_total{job="leveret", vhost="/", queue="q"}', values: 0+5x30}
      - {series: 'leveret_queue_paused{job="leveret", vhost="/", queue="q"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - {expr: count(up), eval_time: 30m, exp_samples: [{labels: "{}", value: 1}]}

  - name: troubled
    interval: 1m
    input_series:
      - {series: 'up{job="leveret", instance="c"}', values: 0x30}
      - {series: 'leveret_peer_up{job="leveret", instance="a", peer="c"}', values: 0x30}
      - {series: 'leveret_raft_leader{job="leveret", instance="a", vhost="/"}', values: 0x30}
      - {series: 'leveret_vhost_serving{job="leveret", instance="a", vhost="/"}', values: 0x30}
      - {series: 'leveret_raft_term{job="leveret", instance="a", vhost="/"}', values: 1+1x30}
      - {series: 'leveret_raft_applied_index{job="leveret", instance="a", vhost="/"}', values: 0+9000x30}
      - {series: 'leveret_raft_applied_index{job="leveret", instance="b", vhost="/"}', values: 0+10x30}
      - {series: 'leveret_alarm{job="leveret", instance="a", resource="disk"}', values: 1x30}
      - {series: 'leveret_disk_free_bytes{job="leveret", instance="a"}', values: 9000-100x30}
      - {series: 'leveret_disk_free_limit_bytes{job="leveret", instance="a"}', values: 500x30}
      - {series: 'leveret_memory_bytes{job="leveret", instance="a"}', values: 90x30}
      - {series: 'leveret_memory_limit_bytes{job="leveret", instance="a"}', values: 100x30}
      - {series: 'leveret_connections{job="leveret", instance="a"}', values: 95x30}
      - {series: 'leveret_connections_limit{job="leveret", instance="a"}', values: 100x30}
      - {series: 'leveret_queue_messages{job="leveret", vhost="/", queue="q", state="parked"}', values: 2x30}
      - {series: 'leveret_queue_oldest_message_age_seconds{job="leveret", vhost="/", queue="q"}', values: 900x30}
      - {series: 'leveret_queue_acked_total{job="leveret", vhost="/", queue="q"}', values: 5x30}
      - {series: 'leveret_queue_paused{job="leveret", vhost="/", queue="q"}', values: 0x30}
      - {series: 'leveret_messages_unroutable_total{job="leveret", vhost="/"}', values: 0+1x30}
      - {series: 'leveret_messages_refused_total{job="leveret", vhost="/"}', values: 0+1x30}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 14}]
