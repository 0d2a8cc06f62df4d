package monitoring_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

const attacher = "ebs.csi.aws.com"

// troubled is a cluster in which everything that has an alert goes wrong.
type troubled struct {
	*testing.T
	plane *controlplane.Plane
	cloud *awsserver.Server
}

func startTroubled(t *testing.T) troubled {
	c := troubled{t, controlplane.Start(t), awsserver.Start(awsserver.Options{RouteQuota: 2})}
	t.Cleanup(c.cloud.Close)
	c.plane.Deploy(t, "full")
	vpc := c.cloud.AddVPC(awsserver.VPC{})
	subnet := c.cloud.AddSubnet(awsserver.Subnet{VPCID: vpc.ID})
	c.cloud.AddRouteTable(awsserver.RouteTable{VPCID: vpc.ID, Tags: awsserver.Owned("prod")})
	c.cloud.Inject(awsserver.Fault{Action: "ec2:CreateRoute", Code: awsserver.Throttled, Times: 1})
	c.cloud.Inject(awsserver.Fault{Action: "ec2:DetachVolume", Code: awsserver.Denied})

	join := func(name string, opts fake.KubeletOptions, podCIDRs ...string) (awsserver.Instance, *fake.Kubelet) {
		instance := c.cloud.AddInstance(awsserver.Instance{SubnetID: subnet, Tags: awsserver.Owned("prod")})
		node := fake.Instance{Name: name, ProviderID: instance.ProviderID()}.Node(podCIDRs...)
		node.Labels = map[string]string{cloudnode.FenceExemptLabel: "true", v1.LabelNodeExcludeBalancers: ""}
		kubelet, err := fake.StartKubelet(t.Context(), c.plane.Client, node, opts)
		must(t, err)
		t.Cleanup(kubelet.Stop)
		return instance, kubelet
	}
	// One Node more than the route quota.
	holder, _ := join("a", fake.KubeletOptions{Uninitialized: true}, "10.244.0.0/24")
	join("b", fake.KubeletOptions{}, "10.244.1.0/24")
	join("c", fake.KubeletOptions{}, "10.244.2.0/24")

	zombie, kubelet := join("zombie", fake.KubeletOptions{Interval: time.Second})
	kubelet.SetReady(false)
	c.cloud.SetState(zombie.ID, awsserver.Terminated)

	stopped, kubelet := join("stopped", fake.KubeletOptions{})
	kubelet.Stop()
	c.cloud.SetState(stopped.ID, awsserver.Stopped)

	c.holdVolume("unreachable", "stopped", stopped)
	c.holdVolume("stuck", "a", holder)
	must(t, c.plane.Client.StorageV1().VolumeAttachments().Delete(t.Context(), "stuck", metav1.DeleteOptions{}))
	return c
}

// holdVolume attaches a volume to a Node, and has a Pod on Node b wait for it.
func (c troubled) holdVolume(name, holder string, instance awsserver.Instance) {
	disk := c.cloud.AddVolume(awsserver.Volume{Attachments: []awsserver.Attachment{{InstanceID: instance.ID, Device: "/dev/xvdaa"}}})
	c.plane.AddHeldVolume(c, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Finalizers: []string{"external-attacher/ebs-csi-aws-com"}, Annotations: map[string]string{"csi.alpha.kubernetes.io/node-id": instance.ID},
		},
		Spec: storagev1.VolumeAttachmentSpec{Attacher: attacher, NodeName: holder}, Status: storagev1.VolumeAttachmentStatus{Attached: true},
	}, disk, "b")
}

// startReplica returns the port of a manager that checks its scrapers as it does in a Pod.
func (c troubled) startReplica() int {
	_, own := c.plane.User(c, "system:serviceaccount:kube-system:ccmkit", "system:serviceaccounts")
	port := process.FreePort(c)
	c.plane.StartDeployedManager(c, c.cloud.Env(), fmt.Sprint("--secure-port=", port), "--authentication-kubeconfig="+own, "--authorization-kubeconfig="+own,
		"--leader-elect=true", "--leader-elect-lease-duration=5m", "--leader-elect-renew-deadline=4m",
		"--cloud-provider=aws", "--cluster-name=prod", "--cluster-cidr=10.244.0.0/16",
		"--controllers=*,-service,node-health-controller,volume-attachment-controller,multi-attach-controller",
		"--fence-dead-nodes", "--node-ask-cloud-after=2s", "--volume-attacher-name="+attacher, "--volume-max-lag=1s")
	return port
}

// token returns one for a new service account in the namespace monitoring.
func (c troubled) token(account string) string {
	accounts := c.plane.Client.CoreV1().ServiceAccounts("monitoring")
	_, err := accounts.Create(c.Context(), &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}, metav1.CreateOptions{})
	must(c.T, err)
	issued, err := accounts.CreateToken(c.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(c.T, err)
	return issued.Status.Token
}

var errForbidden = errors.New("forbidden")

func scrape(port int, token string) ([]series, error) {
	client, err := rest.HTTPClientFor(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		return nil, err
	}
	response, err := client.Get(fmt.Sprintf("https://127.0.0.1:%d/metrics", port))
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		return parseScrape(string(body)), err
	case http.StatusForbidden:
		return nil, errForbidden
	}
	return nil, fmt.Errorf("%s: %.500s", response.Status, body)
}

// nonZero returns an error unless, for each metric, some series is above zero.
func nonZero(served []series, names ...string) error {
	for _, name := range names {
		if !slices.ContainsFunc(served, func(s series) bool { return s.name == name && s.value > 0 }) {
			return fmt.Errorf("%s is still zero", name)
		}
	}
	return nil
}

func TestQueriesAgainstTheRunningManager(t *testing.T) {
	t.Parallel()
	cluster := startTroubled(t)
	leader := cluster.startReplica()
	cluster.plane.Deploy(t, "monitoring")
	_, err := cluster.plane.Client.CoreV1().Namespaces().Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "monitoring"}}, metav1.CreateOptions{})
	must(t, err)
	token := cluster.token("prometheus")

	balancers := cluster.troubleBalancers()
	panels, rules := dashboardQueries(t), alerts(t)
	var served []series
	process.Eventually(t, "the leader serves every name, label and value that a query has", func() error {
		if served, err = scrape(leader, token); err != nil {
			return err
		}
		served = append(served, balancers...)
		faults := []error{nonZero(served, "ccmkit_route_unroutable_nodes", "ccmkit_route_join_to_routable_seconds_count", "ccmkit_node_deletions_held",
			"ccmkit_node_fences_held", "ccmkit_volume_attachment_oldest_pending_seconds", "node_controller_cloud_provider_taint_removal_delay_seconds_count")}
		for _, q := range panels {
			faults = append(faults, servedBy(served, q.expr))
		}
		for _, a := range rules {
			faults = append(faults, servedBy(served, a.Expr))
		}
		return errors.Join(faults...)
	})

	t.Run("each panel has data, and each alert fires", func(t *testing.T) {
		// This cluster holds no route and stops no machine, so these series are served as 0.
		// Raising them still shows that their real labels reach the alerts.
		for i, s := range served {
			if slices.Contains([]string{"ccmkit_route_held_routes", "ccmkit_node_stops_total", "ccmkit_node_stops_held"}, s.name) {
				served[i].value = 1
			}
		}
		queries := slices.Clone(panels)
		for _, a := range rules {
			if a.Alert != "CcmkitNotRunning" {
				queries = append(queries, firing(a))
			}
		}
		wantResults(t, served, append(queries, query{expr: `absent(ALERTS{alertname="CcmkitNotRunning"})`}))
	})

	t.Run("a standby alone raises only the alert that none leads", func(t *testing.T) {
		standby := troubled{t, cluster.plane, cluster.cloud}.startReplica()
		var served []series
		process.Eventually(t, "the standby is scraped", func() (err error) {
			served, err = scrape(standby, token)
			return err
		})
		wantResults(t, served, []query{
			{expr: "go_goroutines"}, firing(alert{Alert: "CcmkitNotRunning"}), {expr: `absent(ALERTS{alertname!="CcmkitNotRunning"})`},
		})
	})

	t.Run("Prometheus may find and scrape the manager, and others may not", func(t *testing.T) {
		for _, other := range []string{"", cluster.token("other")} {
			if _, err := scrape(leader, other); !errors.Is(err, errForbidden) {
				t.Errorf("a scrape with a token of %d bytes: got %v, want it forbidden", len(other), err)
			}
		}
		config := rest.AnonymousClientConfig(cluster.plane.Config)
		config.BearerToken = token
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
		must(t, err)

		deployment, err := cluster.plane.Client.AppsV1().Deployments(metav1.NamespaceSystem).Get(t.Context(), "ccmkit", metav1.GetOptions{})
		must(t, err)
		job := read(t, deployed(t, "prometheus.yaml"))
		for _, want := range []string{"label: " + metav1.FormatLabelSelector(deployment.Spec.Selector) + "}", "regex: " + deployment.Spec.Template.Spec.Containers[0].Ports[0].Name + ","} {
			if !strings.Contains(job, want) {
				t.Errorf("the scrape job does not select the Deployment's Pods by %q", want)
			}
		}
	})
}

func firing(a alert) query {
	return query{expr: fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing"}`, a.Alert), shown: labelsIn(a.Annotations.Summary)}
}
