# Only the leader serves ccmkit's metrics. So the rules drop the replica's labels,
# and last_over_time carries a gauge across a change of leader. The label cluster is
# kept for stores that hold several; elsewhere it is absent, which does no harm.
groups:
  - name: ccmkit
    rules:
      - alert: CcmkitNotRunning
        expr: absent(ccmkit_cloud_limiter_rate)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No ccmkit manager is known to lead.
          description: >-
            New Nodes may get no addresses and no routes, and no other ccmkit alert can fire.
            Look at Prometheus's targets first, where a 401 or 403 means that it may not get
            /metrics. If the replicas are up, see who holds the Lease
            kube-system/cloud-controller-manager, and read that replica's log.

      # The other reasons pass by themselves, or are normal in a mixed cluster. After a
      # restart the gauge is 0 until the cloud has answered twice, hence max_over_time.
      - alert: CcmkitNodeDeletionsHeld
        expr: >-
          max by (cluster, job, reason) (max_over_time(
            ccmkit_node_deletions_held{reason=~"ReadyNodesNotFound|LookupFailed|LeaseUnreadable|Heartbeating"}[2m]
          )) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Nodes whose deletion is held: {{ $value }} ({{ $labels.reason }})."
          description: >-
            A safety rule keeps these Nodes, so nothing is lost yet. Their DeletionHeld and
            InstanceLookupFailed Events name them, and inspect shows what your own credentials see.
            For ReadyNodesNotFound, correct the account or region of the manager's cloud
            credentials. For LookupFailed, read the cloud's error in those Events. For
            LeaseUnreadable, check the API server. For Heartbeating, the kubelet still runs although
            the cloud says that its machine is gone, so check the Node's provider ID. Delete a Node by
            hand only once you have seen that its machine is gone.

      - alert: CcmkitMachineStopped
        expr: sum by (cluster, job) (increase(ccmkit_node_stops_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: ccmkit has powered off the machine of a silent Node.
          description: >-
            Nothing starts that machine again, and what it had not flushed is lost. Its Node has a
            StoppingInstance Event and the annotation ccmkit.io/stopped-at. Find out why it fell
            silent. Then start it in the cloud, or terminate it.

      # The other reasons are meant to last. After a restart the gauge is 0 until the silence
      # has been measured anew, hence max_over_time.
      - alert: CcmkitMachineStopsHeld
        expr: >-
          max by (cluster, job, reason) (max_over_time(
            ccmkit_node_stops_held{reason=~"Partition|UnsafeToStop|TooManyStops|StopFailed|StopStuck"}[3m]
          )) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Silent Nodes that keep their disks: {{ $value }} ({{ $labels.reason }})."
          description: >-
            Their machines have not been stopped, so their volumes cannot move. Their StoppingHeld and
            StoppingFailed Events name them. For Partition, check the network, and delete the Nodes of
            machines that are off for good. For StopFailed, read the error in the Event, which is usually
            a missing permission. Otherwise stop or terminate the machine in the cloud, and fencing follows.

      - alert: CcmkitNodesUnroutable
        expr: max by (cluster, job) (last_over_time(ccmkit_route_unroutable_nodes[2m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that Pod traffic does not reach: {{ $value }}."
          description: >-
            No route delivers these Nodes' Pod CIDRs. Run inspect to see which they are, and read
            their FailedToCreateRoute Events for the cloud's error, which is usually a quota or a
            missing permission. A Node whose Pod CIDR overlaps another's must be deleted so that it
            gets a new one. A stopped machine counts too, and so does another provider's. If that is
            meant to be, give its Node a label that --exclude-nodes selects.

      - alert: CcmkitRoutesHeld
        expr: max by (cluster, job) (last_over_time(ccmkit_route_held_routes[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Working routes that no Node accounts for: {{ $value }}."
          description: >-
            They outnumber the Nodes' own routes, so they are kept and nothing is lost yet. Check that
            the manager's kubeconfig is for this cluster. If etcd was restored, restart the missing
            Nodes' kubelets so that they register again. If those machines have left the cluster for
            good, terminate them or delete their routes in the cloud. Run inspect to see the routes.

      # The limiter settles just under the cloud's rate, so few calls are refused even
      # while much work waits. What matters is that the refusals go on.
      - alert: CcmkitCloudThrottling
        expr: sum by (cluster, job, provider) (rate(ccmkit_cloud_calls_total{result="throttled"}[5m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.provider }} has been throttling ccmkit for 30 minutes."
          description: >-
            ccmkit has slowed down and loses no work, but Nodes and volumes wait longer. The
            dashboard shows which operation is refused, and the rate that the limiter has found.
            During a very large scale-up, wait. Otherwise look for another client that uses up the
            account's rate, or ask the cloud for a higher limit. To leave more to other clients, set
            --cloud-max-calls-per-second. A restart does not help.

      # After each start this counter first appears at 1 or more, which increase() cannot see.
      - alert: CcmkitCloudQuotaReached
        expr: >-
          count by (cluster, job, provider, operation) (
            increase(ccmkit_cloud_calls_total{result="quota"}[15m]) > 0
            or
            ccmkit_cloud_calls_total{result="quota"} > 0
              unless ccmkit_cloud_calls_total{result="quota"} == last_over_time(ccmkit_cloud_calls_total{result="quota"}[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.provider }} refused {{ $labels.operation }} because a quota is reached."
          description: >-
            For CreateRoute, the route table or network is full, and new Nodes cannot take Pods. Run
            inspect to see the headroom and the foreign routes, and then remove unused routes or raise
            the quota. For AttachDisk, a machine holds all the disks that it can, so move Pods with
            volumes off it. ccmkit tries again within 5 minutes, and the alert ends 15 minutes after
            the last refusal.

      # A denied call is tried again within 5 minutes, so a lasting denial keeps counting.
      - alert: CcmkitCloudAccessDenied
        expr: sum by (cluster, job, provider, operation) (rate(ccmkit_cloud_calls_total{result="denied"}[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.provider }} keeps denying {{ $labels.operation }}."
          description: >-
            The manager's cloud credentials have expired or lack a permission. Nothing is deleted on
            such an answer, but new Nodes may stay uninitialized, and dead Nodes and stale routes
            remain. The Warning Events in the namespace default name the permission. Grant it, or
            renew the credentials; ccmkit tries again within 5 minutes. Do not go by inspect here,
            since it runs with your own credentials.

      # The age comes from the VolumeAttachment, so a restart does not reset it.
      - alert: CcmkitVolumeDetachStuck
        expr: max by (cluster, job) (last_over_time(ccmkit_volume_attachment_oldest_pending_seconds{operation="detach"}[2m])) > 600
        labels:
          severity: warning
        annotations:
          summary: "A disk has been detaching for {{ $value | humanizeDuration }}."
          description: >-
            No other Node can use the disk until it is detached. Run inspect to see the
            VolumeAttachment and its error. Grant a permission that is missing. If the cloud shows
            the disk as busy, the machine still has it mounted: unmount it there, or stop the
            machine. ccmkit never forces a detach, which can corrupt data. Do not remove the
            finalizer, since that leaves the disk attached with nobody to detach it.

      # This one works beside any CSI driver's own attacher.
      - alert: CcmkitVolumeHeld
        expr: max by (cluster, job, cause) (last_over_time(ccmkit_volume_conflicts{cause=~"DetachFailing|NodeUnreachable"}[2m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Volumes that Pods wait for in vain: {{ $value }} ({{ $labels.cause }})."
          description: >-
            Another Node holds these volumes and is not letting go. Run inspect to see the Pods and
            the holders. For DetachFailing, remove the cause of the attacher's error. For
            NodeUnreachable, bring the holder back, or make sure that its machine is off and then
            taint it node.kubernetes.io/out-of-service=nodeshutdown:NoExecute, which
            --fence-dead-nodes would do for you.

      - alert: CcmkitLoadBalancersFailing
        expr: max by (cluster, job) (last_over_time(ccmkit_load_balancers{state="failing"}[2m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Services whose load balancer is failing: {{ $value }}."
          description: >-
            These load balancers cannot be made, changed or deleted, have no backends, or are no
            longer in the cloud. Run inspect to see the Services, or read their LoadBalancerReady
            condition, which has the cloud's reason. That is usually a quota, a missing permission
            or a mistake in an annotation. To make a missing one again, change any annotation of
            its Service. Do not remove the finalizer, since that leaves the load balancer behind.
