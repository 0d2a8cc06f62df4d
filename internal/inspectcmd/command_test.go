package inspectcmd

import (
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/internal/cli"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func TestOutput(t *testing.T) {
	for file, args := range map[string]string{"overview.txt": "--route-quota=50", "detail.txt": "node/stopped", "detail.json": "stopped -o json"} {
		t.Run(file, func(t *testing.T) {
			inScene(t, func(s *scene) {
				s.unsettle()
				failing := deleted(s.volume("logs", "healthy"))
				failing.Status.DetachError = &storagev1.VolumeError{Message: "the disk is busy"}
				s.cluster.Add(failing, s.volume("data", "stopped"), deleted(pod("db-0", "stopped", "data", v1.PodRunning)), pod("db-1", "healthy", "data", v1.PodPending))
				pass(6 * time.Minute)

				got, stderr := s.run(exitDiffer, strings.Fields(args)...)
				if *update {
					s.must(os.WriteFile(filepath.Join("testdata", file), []byte(got), 0o644))
				}
				want, err := os.ReadFile(filepath.Join("testdata", file))
				if diff := cmp.Diff(string(want), got+stderr); err != nil || diff != "" {
					s.Errorf("error %v, output (-want +got):\n%s", err, diff)
				}
			})
		})
	}
}

func TestHealthyClusterAgrees(t *testing.T) {
	inScene(t, func(s *scene) {
		stdout, _ := s.run(exitAgree, "-o", "json")
		if wantParts(s, stdout, `"nodes": []`, `"verdict": "Agree"`); strings.Contains(stdout, "null") {
			s.Errorf("a list is null:\n%s", stdout)
		}
		s.join("a", "b")
		pass(time.Hour)
		stdout, stderr := s.run(exitAgree)
		const want = `NAME   STATUS   HEARTBEAT   INSTANCE   ROUTES   ACTION   WHY
a      Ready    4s          Present    Routed   <none>
b      Ready    4s          Present    Routed   <none>

Cluster prod and fake agree on 2 Nodes.
`
		if stdout != want || stderr != "" {
			s.Errorf("it printed:\n%s%s", stdout, stderr)
		}
	})
}

func TestRoutesAreLeftOutWithoutClusterCIDR(t *testing.T) {
	inScene(t, func(s *scene) {
		s.register(s.nextNode("overlay"), fake.KubeletOptions{})
		var stdout, stderr strings.Builder
		if status := s.command(&stdout, &stderr).Run(s.Context(), []string{"--cloud-provider=fake"}); status != exitAgree || s.cloud.CallCount(fake.ListRoutes) > 0 {
			s.Errorf("exited with %d after %v", status, s.cloud.Calls())
		}
		wantParts(s, stdout.String(), "Routes were not checked")
	})
}

func TestNameNarrowsTheVerdictToThatNode(t *testing.T) {
	inScene(t, func(s *scene) {
		s.unsettle()
		s.cloud.Inject(fake.Fault{Target: "silent", Err: cloudprovider.ErrDenied})
		s.run(exitAgree, "healthy")
		s.run(exitDiffer, "unrouted")
		s.run(exitUnknown, "silent")
		stdout, stderr := s.run(exitUnknown, "helthy")
		if wantParts(s, stderr, `has no Node "helthy"`); stdout != "" {
			s.Errorf("it printed %q", stdout)
		}
	})
}

func TestWrongCommandLineReachesNoServer(t *testing.T) {
	for args, want := range map[string]string{
		"--cloud-provider=":               "is missing; use one of fake",
		"--cloud-provider=azure":          `"azure"; use one of fake`,
		"--cluster-name=":                 "--cluster-name is empty",
		"--cluster-cidr=10.244/16":        "--cluster-cidr",
		"--cluster-cidr=0.0.0.0/0":        "range that holds only Pods",
		"--output=yaml":                   "use text or json",
		"--timeout=0":                     "use a positive duration",
		"--route-quota=-1":                "use a positive number",
		"--exclude-nodes=a=(":             "--exclude-nodes",
		"--max-draining-nodes=-1":         "--max-draining-nodes is -1",
		"--node-monitor-grace-period=-1s": "is negative",
		"--yes":                           "unknown flag",
		"a b":                             "more than one name",
		"node/":                           "name is empty",
	} {
		inScene(t, func(s *scene) {
			stdout, stderr := s.run(exitUnknown, strings.Fields(args)...)
			wantParts(s, stderr, want, "--help")
			if calls := s.cloud.CallCount() + s.client.RequestCount(); stdout != "" || calls > 0 {
				s.Errorf("%s made %d calls and printed %q", args, calls, stdout)
			}
		})
	}
}

func TestEachMissingRuleIsNamed(t *testing.T) {
	for _, resource := range []string{"nodes", "leases", "volumeattachments", "pods", "persistentvolumeclaims", "persistentvolumes"} {
		inScene(t, func(s *scene) {
			s.join("a", "b")
			s.cluster.Add(s.volume("data", "a"), pod("db", "b", "data", v1.PodPending))
			pass(time.Minute)
			s.client.Inject(fake.APIFault{Resource: resource, Err: apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New("no"))})

			_, stderr := s.run(exitUnknown)
			wantParts(s, stderr, `resources: ["`+resource+`"], verbs: ["list"]`)
			d := s.json(exitUnknown)
			if s.wantActions(d); len(d.Doubts) != 1 || len(d.OrphanRoutes) > 0 || (len(d.Nodes) == 0) != (resource == "nodes") {
				s.Errorf("without %s the report is %+v", resource, d)
			}
		})
	}
}

func TestCloudThatDoesNotAnswerIsNeverAnAnswer(t *testing.T) {
	denied := cloudprovider.WithKind(errors.New("allow vm:Read"), cloudprovider.ErrDenied)
	only := func(op fake.Operation, fault fake.Fault) fake.Fault {
		fault.Operations = []fake.Operation{op}
		return fault
	}
	for want, fault := range map[string]fake.Fault{
		"look up the machine of Node a and 2 more: allow vm:Read": only(fake.LookupInstances, fake.Fault{Err: denied}),
		"look up the machine of Node b: allow vm:Read":            only(fake.LookupInstances, fake.Fault{Err: denied, Target: "b"}),
		"describe the machine of Node new: allow vm:Read":         only(fake.LookupMetadata, fake.Fault{Err: denied}),
		"read the routes: allow vm:Read":                          only(fake.ListRoutes, fake.Fault{Err: denied}),
		"read the routes: throttled":                              only(fake.ListRoutes, fake.Fault{Err: cloudprovider.ErrThrottled}),
		"the provider gave no answer":                             {Answer: &cloudprovider.InstanceStatus{}},
		"gave up after 2m0s; raise --timeout":                     {Hang: true},
		"not even that of the Ready Node a; check the account":    {KnowsNobody: true},
		"is foreign to fake, such as a (in region-2)":             {Answer: &cloudprovider.InstanceStatus{State: cloudprovider.InstanceForeign, Detail: "in region-2"}},
	} {
		inScene(t, func(s *scene) {
			s.join("a", "b")
			s.lose("b", fake.Running)
			s.register(s.nextNode("new"), fake.KubeletOptions{Uninitialized: true})
			pass(time.Hour)
			s.cloud.Inject(fault)
			stdout, stderr := s.run(exitUnknown)
			wantParts(s, stderr, want)
			if wantParts(s, stdout, "Could not tell"); strings.Contains(stdout, "Delete") || strings.Contains(stdout, "MarkUnknown") {
				s.Errorf("with %q it printed:\n%s", want, stdout)
			}
		})
	}
}

func TestNodeThatIsSoughtByNameHidesNoWrongRegion(t *testing.T) {
	for id, status := range map[string]int{"": exitUnknown, "fake:///gone": exitDiffer} {
		inScene(t, func(s *scene) {
			s.register(fake.Instance{Name: "far", ProviderID: "metal://far"}.Node(), fake.KubeletOptions{})
			s.register(fake.Instance{Name: "new", ProviderID: id}.Node(), fake.KubeletOptions{Uninitialized: id == ""})
			s.kubelets["new"].SetReady(false)
			pass(time.Minute)
			if _, stderr := s.run(status); status == exitUnknown {
				wantParts(s, stderr, "is foreign to fake, such as far")
			}
		})
	}
}

func TestClusterWithNoRouteAtAllGetsAHint(t *testing.T) {
	const hint = "check --cluster-name"
	inScene(t, func(s *scene) {
		empty, _ := s.run(exitAgree)
		s.register(s.nextNode("a"), fake.KubeletOptions{})
		stdout, _ := s.run(exitDiffer)
		wantParts(s, stdout, hint)
		s.join("b")
		if some, _ := s.run(exitDiffer); strings.Contains(empty+some, hint) {
			s.Errorf("it printed:\n%s%s", empty, some)
		}
	})
}

func TestPassingFailuresAreTriedAgain(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a", "b")
		s.cloud.Inject(fake.Fault{Operations: []fake.Operation{fake.ListRoutes}, Times: 2, Err: cloudprovider.Throttled(errors.New("slow down"), time.Minute/2)})
		s.cloud.Inject(fake.Fault{Target: "b", Times: 1, Err: errors.New("connection reset")})
		// However long that takes, the heartbeats are as old as when they were read.
		s.run(exitAgree)
		if calls := s.cloud.Calls(fake.LookupInstances); len(calls) != 2 || len(calls[1].Targets) != 1 {
			s.Errorf("the lookups were %v", calls)
		}
	})
}

func TestAProviderThatNeverOpensGivesAWholeDocument(t *testing.T) {
	inScene(t, func(s *scene) {
		var stdout, stderr strings.Builder
		cmd := s.command(&stdout, &stderr)
		cmd.Open = func(context.Context, cli.Cloud) (cloudprovider.CloudProvider, error) {
			<-s.Context().Done()
			return nil, s.Context().Err()
		}
		if status := cmd.Run(s.Context(), withFlags("-o", "json")); status != exitUnknown || strings.Contains(stdout.String(), "null") {
			s.Errorf("exited with %d:\n%s", status, &stdout)
		}
		wantParts(s, stderr.String(), `open the cloud provider "fake": gave up after 2m0s`)
	})
}

func TestInterruptPrintsNoReport(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a")
		s.cloud.Inject(fake.Fault{Hang: true})
		ctx, cancel := context.WithCancel(s.Context())
		time.AfterFunc(time.Second, cancel)
		var stdout, stderr strings.Builder
		if status := s.command(&stdout, &stderr).Run(ctx, withFlags()); status != exitInterrupted || stdout.Len() > 0 {
			s.Errorf("exited with %d:\n%s%s", status, &stdout, &stderr)
		}
	})
}

func TestReportThatCannotBeWrittenIsNoAgreement(t *testing.T) {
	inScene(t, func(s *scene) {
		closed, err := os.Create(filepath.Join(s.TempDir(), "report"))
		s.must(errors.Join(err, closed.Close()))
		var stderr strings.Builder
		cmd := s.command(nil, &stderr)
		cmd.Stdout = closed
		if status := cmd.Run(s.Context(), withFlags()); status != exitUnknown {
			s.Errorf("exited with %d", status)
		}
		wantParts(s, stderr.String(), "write to standard output")
	})
}

func TestWordsFromOthersStayText(t *testing.T) {
	const hostile = "x\x1b[2J\u009b\u202e\n\tforged\f\v%s"
	inScene(t, func(s *scene) {
		s.join(hostile, "b")
		s.edit(hostile, func(node *v1.Node) { node.Spec.Taints = []v1.Taint{{Key: hostile}} })
		s.route("10.244.99.0/24", cloudprovider.RouteTarget{NodeName: hostile})
		failing := deleted(s.volume(hostile, hostile))
		failing.Status.DetachError = &storagev1.VolumeError{Message: hostile}
		s.cluster.Add(failing, pod(hostile, "b", hostile, v1.PodPending))
		s.cloud.Inject(fake.Fault{Target: hostile, Err: cloudprovider.WithKind(errors.New(hostile), cloudprovider.ErrDenied)})

		for _, args := range [][]string{{}, {hostile}, {"-o", "json"}, {"not" + hostile}, {"--" + hostile}, {"--cluster-name=" + hostile}} {
			stdout, stderr := s.run(exitUnknown, args...)
			printed := stdout + stderr
			if strings.ContainsFunc(printed, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || strings.Contains(printed, "%!") {
				s.Errorf("%q printed %q", args, printed)
			}
			for line := range strings.Lines(printed) {
				if strings.HasPrefix(strings.TrimSpace(line), "forged") {
					s.Errorf("%q began the line %q", args, line)
				}
			}
		}
		if d := s.json(exitUnknown); d.Nodes[1].Name != hostile || d.StuckAttachments[0].Error != hostile || d.Verdict != inspect.Unknown {
			s.Errorf("JSON changed the words: %+v", d)
		}
	})
}
