package main

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func execute(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	err := cmd.ExecuteContext(ctx)
	return out.String(), err
}

func wantInOrder(t *testing.T, output string, phrases ...string) {
	t.Helper()
	rest := output
	for _, phrase := range phrases {
		var found bool
		if _, rest, found = strings.Cut(rest, phrase); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", phrase, output)
		}
	}
}

func TestTheStoryEndsWithinAMinute(t *testing.T) {
	for size, summary := range map[string]string{"4": "3 Nodes, 2 Ready", "6": "5 Nodes, 4 Ready", "100": "99 Nodes, 98 Ready"} {
		t.Run(size, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				out, err := execute(ctx, "--nodes="+size)
				if err != nil {
					t.Fatalf("%v\n%s", err, out)
				}
				wantInOrder(t, out,
					"OK: "+size+" Nodes are routable",
					"node-1: route gone", "node-1: route 198.18.0.0/27",
					"node-2: node Unknown",
					"node-3: machine terminated", "Event DeletingNode", "node-3: node deleted", "route gone",
					"node-2: Event DeletionHeld", "node-2: node Ready",
					"plays Kubernetes' own part", "node-4: disk attached", "node-4: machine stopped", "Event InstanceNotRunning",
					"Unknown,fenced", "node-4: disk detached", "node-1: disk attached",
					"node-web: a new Service", "node-web: Event EnsuredLoadBalancer", "OK: node-web had its address",
					"NAME", summary)
				if strings.Contains(out, "\x1b") || strings.Contains(out, "rejected 0 of") || strings.Contains(out, "VolumeAttachFailed") {
					t.Errorf("want plain lines, a cloud that throttles and no failed attach, got:\n%s", out)
				}
			})
		})
	}
}

func TestAStepThatDoesNotHappenIsAnErrorAndLeavesNothing(t *testing.T) {
	failing := func(op fake.Operation) fake.Fault {
		return fake.Fault{Operations: []fake.Operation{op}, Err: cloudprovider.ErrDenied}
	}
	var w *world
	present := &cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent}
	poweredOff := func(fake.Call) bool { return w.cloud.Instance("node-4").State == fake.Stopped }
	for want, fault := range map[string]fake.Fault{
		"for every Node to be routable":    failing(fake.CreateRoute),
		"for node-3 and its route to go":   failing(fake.DeleteRoute),
		"for the disk to be detached from": failing(fake.DetachDisk),
		"for node-4 to turn Unknown early": {When: poweredOff, Answer: present},
		"a Node was deleted":               {Target: "node-1", Answer: present},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := fake.NewCluster()
				w = newWorld(cluster{client: client, run: "node"}, minNodes)
				w.cloud.Inject(fault)
				if err := run(t.Context(), w, &strings.Builder{}); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got the error %v", err)
				}
				nodes, nodesErr := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
				attachments, attachmentsErr := client.StorageV1().VolumeAttachments().List(t.Context(), metav1.ListOptions{})
				if err := errors.Join(nodesErr, attachmentsErr); err != nil || len(nodes.Items)+len(attachments.Items) > 0 {
					t.Errorf("left %d Nodes and %d VolumeAttachments, with the error %v", len(nodes.Items), len(attachments.Items), err)
				}
			})
		})
	}
}

func TestOtherNodesAreLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewCluster(fake.Instance{Name: "bystander", ProviderID: "fake:///elsewhere"}.Node("198.19.0.0/24")).NewClient()
		if err := run(t.Context(), newWorld(cluster{client: client, run: "node"}, minNodes), &strings.Builder{}); err != nil {
			t.Fatal(err)
		}
		for _, r := range client.Requests() {
			if r.Name == "bystander" {
				t.Errorf("the demo made the request %s %s/%s", r.Verb, r.Resource, r.Name)
			}
		}
	})
}

func TestAFailedCleanUpSaysHowToFinishIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewCluster().NewClient()
		client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Delete}, Resource: "nodes", Err: errors.New("refused")})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := run(ctx, newWorld(cluster{client: client, run: "node"}, minNodes), &strings.Builder{})
		if !errors.Is(err, errInterrupted) {
			t.Fatalf("got the error %v", err)
		}
		wantInOrder(t, err.Error(), "4 objects may be left", "refused", "kubectl delete nodes", "-l ccmkit.io/demo=node")
	})
}

func TestBadArgumentsAreExplained(t *testing.T) {
	for arg, want := range map[string]string{
		"--nodes=3":                   "use 4 to 4096",
		"--nodes=4097":                "use 4 to 4096",
		"--kubeconfig=does-not-exist": "leave the flag out to play in memory",
		"stray":                       "unknown command",
	} {
		if out, err := execute(t.Context(), arg); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%s: got the output %q and the error %v, want only an error that says %q", arg, out, err, want)
		}
	}
}

func TestEveryMachineHasItsOwnPodCIDR(t *testing.T) {
	seen := map[string]bool{}
	for _, m := range newWorld(cluster{}, maxNodes).machines {
		if seen[m.podCIDR.String()] || !clusterCIDR.Contains(m.podCIDR.Addr()) {
			t.Fatalf("%s has %s", m.Name, m.podCIDR)
		}
		seen[m.podCIDR.String()] = true
	}
}

func TestTheDemoCompilesNoCloudSDK(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"github.com/aws/", "google.golang.org/api", "k8s.io/apiserver"} {
		if strings.Contains(string(deps), heavy) {
			t.Errorf("the demo imports %s", heavy)
		}
	}
}

func TestATerminalKeepsOneTableThatFits(t *testing.T) {
	var out strings.Builder
	s := &screen{out: &out, size: func() (int, int) { return 10, 4 }}
	s.setTable([]string{"a row that is too long", "b", "c"})
	s.setTable([]string{"a row that is too long", "b", "c"})
	s.say("one two three \x1b[2J")
	s.close()
	const table, erase = "\na row that\nb\n", "\r\x1b[3A\x1b[J"
	if want := table + erase + "one two\nthree\n\\x1b[2J\n" + table + erase + "\na row that is too long\nb\nc\n"; out.String() != want {
		t.Errorf("got  %q\nwant %q", out.String(), want)
	}
}
