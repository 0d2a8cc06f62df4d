# Add these to the configuration of a Prometheus that runs in the cluster.
rule_files:
  - alerts.yaml
scrape_configs:
  - job_name: ccmkit
    scheme: https
    authorization:
      credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    tls_config:
      # The manager signs its own certificate, unless it has --tls-cert-file.
      insecure_skip_verify: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [kube-system]}
        selectors:
          - {role: pod, label: app.kubernetes.io/name=ccmkit}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: https, action: keep}
