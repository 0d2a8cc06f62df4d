package routes_test

import (
	"flag"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/routes"
)

func planNode(name string, cidrs ...string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: "fake:///i-" + name, PodCIDRs: cidrs},
	}
}

// summary has a line for each destination, and then one for each Node.
func summary(report routes.Report) (lines []string) {
	for _, d := range report.Destinations {
		line := fmt.Sprint(d.Destination, " ", d.State)
		for _, r := range d.Delete {
			line += " -" + r.Target.NodeName
		}
		if d.Create {
			line += " +" + d.Node
		}
		lines = append(lines, line)
	}
	for _, n := range report.Nodes {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(n.Name, " ", n.SetNetworkUnavailable)))
	}
	return lines
}

func foreign(r cloudprovider.Route) cloudprovider.Route {
	r.Foreign = true
	return r
}

func TestPlan(t *testing.T) {
	type (
		cluster = []*v1.Node
		cloud   = []cloudprovider.Route
	)
	a, b, x := planNode("a", cidrA), planNode("b", cidrB), planNode("x")
	toA, toB := routeTo(cidrA, a), routeTo(cidrB, b)
	legacy := planNode("a")
	legacy.Spec.PodCIDR = cidrA
	younger := planNode("a", cidrB)
	younger.CreationTimestamp = metav1.Unix(1, 0)
	for _, tc := range []struct {
		name   string
		nodes  cluster
		routes cloud
		want   []string
	}{
		{"both routes there", cluster{a, b}, cloud{toA, toB},
			[]string{cidrA + " Routed", cidrB + " Routed", "a False", "b False"}},
		{"one missing", cluster{a, b}, cloud{toA},
			[]string{cidrA + " Routed", cidrB + " Missing +b", "a False", "b"}},
		{"none there", cluster{a, b}, nil,
			[]string{cidrA + " Missing +a", cidrB + " Missing +b", "a", "b"}},
		{"one extra", cluster{a}, cloud{toA, toB},
			[]string{cidrA + " Routed", cidrB + " Stale -b", "a False"}},
		{"a Node with a new Pod CIDR", cluster{a}, cloud{routeTo(cidrB, a)},
			[]string{cidrA + " Missing +a", cidrB + " Stale -a", "a"}},
		{"more extra than right", cluster{a}, cloud{toA, toB, routeTo(cidrC, x)},
			[]string{cidrA + " Routed", cidrB + " Held", cidrC + " Held", "a False"}},
		{"to another cluster's machine", cluster{a, b}, cloud{
			foreign(toA), foreign(routeTo(cidrB, x)), foreign(routeTo(cidrC, x)),
		},
			[]string{cidrA + " Routed", cidrB + " Contested", cidrC + " Foreign", "a False", "b True"}},
		{"one right and one stale", cluster{a, b}, cloud{toA, routeTo(cidrB, x)},
			[]string{cidrA + " Routed", cidrB + " Missing -x +b", "a False", "b"}},
		{"a Node with no CIDR", cluster{a, x}, cloud{toA},
			[]string{cidrA + " Routed", "a False", "x"}},
		{"only the older field", cluster{legacy}, cloud{toA},
			[]string{cidrA + " Routed", "a False"}},
		{"other spellings", cluster{
			planNode("a", "10.244.001.9/24", "FD00:244:0:0001::/64"),
		}, cloud{toA, routeTo("fd00:244:0:1::1/64", a)},
			[]string{cidrA + " Routed", "fd00:244:0:1::/64 Routed", "a False"}},
		{"a duplicate that leads elsewhere", cluster{a}, cloud{toA, routeTo(cidrA, x)},
			[]string{cidrA + " Stale -x", "a"}},
		{"a duplicate that leads to the Node", cluster{a}, cloud{toA, toA},
			[]string{cidrA + " Routed", "a False"}},
		{"a wider route", cluster{x}, cloud{routeTo("10.244.0.0/15", a)},
			[]string{"10.244.0.0/15 Foreign", "x"}},
		{"no Nodes", nil, cloud{toA},
			[]string{cidrA + " Held"}},
		{"the route of a Node with a malformed CIDR", cluster{planNode("a", "10.244.1/24")}, cloud{toA},
			[]string{cidrA + " Held", "a True"}},
		{"one CIDR twice goes to the older", cluster{younger, b}, nil,
			[]string{cidrB + " Missing +b", "a True", "b"}},
		{"one CIDR twice stays where it is routed", cluster{younger, b}, cloud{routeTo(cidrB, younger)},
			[]string{cidrB + " Routed", "a False", "b True"}},
		{"of two routes that overlap the narrower delivers", cluster{
			a, planNode("x", "10.244.0.0/22"),
		}, cloud{toA, routeTo("10.244.0.0/22", x)},
			[]string{"10.244.0.0/22 Contested", cidrA + " Routed", "a False", "x True"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			report, err := routes.Plan(tc.nodes, tc.routes, routes.Options{ClusterCIDRs: clusterCIDRs})
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(tc.want, summary(report)); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

func TestPlanRejectsBadArguments(t *testing.T) {
	if _, err := routes.Plan(nil, nil, routes.Options{}); err == nil {
		t.Error("no cluster CIDRs were accepted")
	}
	if _, err := routes.Plan([]*v1.Node{nil}, nil, routes.Options{ClusterCIDRs: clusterCIDRs}); err == nil {
		t.Error("a nil Node was accepted")
	}
}

var (
	// Few values, so that they often collide.
	someNames = []string{"a", "b", "c", "d", "e"}
	someCIDRs = []string{
		cidrA, cidrB, cidrC, "10.244.1.128/25", "10.244.0.0/22", "10.244.0.0/16", "10.244.0.0/15",
		"10.42.3.0/24", "fd00:244:0:1::/64", "fd00:9::/64",
	}
	sometimes = rapid.SampledFrom([]bool{false, false, false, true})
)

func drawNode(t *rapid.T) *v1.Node {
	node := planNode(rapid.SampledFrom(someNames).Draw(t, "name"),
		rapid.SliceOfN(rapid.SampledFrom(append([]string{"junk"}, someCIDRs...)), 0, 2).Draw(t, "CIDRs")...)
	node.CreationTimestamp = metav1.NewTime(time.Unix(rapid.Int64Range(1, 3).Draw(t, "created"), 0))
	if sometimes.Draw(t, "no provider ID") {
		node.Spec.ProviderID = ""
	}
	if sometimes.Draw(t, "excluded") {
		node.Labels = labels.Set{"edge": "true"}
	}
	if sometimes.Draw(t, "unknown") {
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionUnknown}}
	}
	return node
}

func drawRoute(t *rapid.T) cloudprovider.Route {
	r := routeTo(
		rapid.SampledFrom(someCIDRs).Draw(t, "destination"), planNode(rapid.SampledFrom(someNames).Draw(t, "target")),
	)
	r.Blackhole, r.Partial = sometimes.Draw(t, "blackhole"), sometimes.Draw(t, "partial")
	r.Foreign = sometimes.Draw(t, "foreign")
	if sometimes.Draw(t, "no name") {
		r.Target.NodeName = ""
	}
	if sometimes.Draw(t, "no provider ID") {
		r.Target.ProviderID = ""
	}
	return r
}

// seedRapid makes a property test repeatable, unless the flags ask for more.
func seedRapid(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestPlanProperties(t *testing.T) {
	seedRapid(t)
	opts := routes.Options{ClusterCIDRs: clusterCIDRs, ExcludeNodes: labels.SelectorFromSet(labels.Set{"edge": "true"})}
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfNDistinct(
			rapid.Custom(drawNode), 0, 5, func(n *v1.Node) string { return n.Name },
		).Draw(t, "nodes")
		listed := rapid.SliceOfN(rapid.Custom(drawRoute), 0, 8).Draw(t, "routes")
		byName := map[string]*v1.Node{}
		for _, node := range all {
			byName[node.Name] = node.DeepCopy()
		}
		for i := range listed {
			listed[i].Handle = cloudprovider.RouteName(fmt.Sprint(i))
		}
		plan := func(all []*v1.Node, listed []cloudprovider.Route) routes.Report {
			before := slices.Clone(listed)
			report, err := routes.Plan(all, listed, opts)
			changed := slices.ContainsFunc(all, func(n *v1.Node) bool { return !reflect.DeepEqual(n, byName[n.Name]) })
			if err != nil || changed || !reflect.DeepEqual(before, listed) {
				t.Fatalf("Plan failed or changed its arguments: %v", err)
			}
			checkWrites(t, report, byName)
			checkRoutable(t, report, byName)
			return report
		}

		report := plan(all, listed)
		if again := plan(rapid.Permutation(all).Draw(t, "order"), listed); !reflect.DeepEqual(report, again) {
			t.Fatalf("the order of Nodes matters:\n%+v\n%+v", report, again)
		}
		// The routes that it creates may end a hold, and then those that it replaces.
		after := report
		for range 3 {
			after = plan(all, apply(after, byName))
		}
		for _, d := range after.Destinations {
			if d.Create || len(d.Delete) > 0 {
				t.Fatalf("work is left once the plan is carried out: %+v", d)
			}
		}
		for _, n := range after.Nodes {
			if !n.Routable && !n.Excluded && len(n.Destinations) > 0 && len(n.Problems) == 0 {
				t.Fatalf("node %s stays unroutable, and nothing says why", n.Name)
			}
		}
	})
}

func checkWrites(t *rapid.T, report routes.Report, byName map[string]*v1.Node) {
	for _, d := range report.Destinations {
		owner := byName[d.Node]
		if owner != nil && owner.Labels != nil && (d.Create || len(d.Delete) > 0) {
			t.Fatalf("an excluded Node's destination is written: %+v", d)
		}
		for _, r := range d.Delete {
			switch {
			case r.Foreign || !isInside(r.Destination, clusterCIDRs):
				t.Fatalf("a foreign route is deleted: %+v", r)
			case len(byName) == 0 && !r.Blackhole:
				t.Fatalf("a live route is deleted with no Nodes: %+v", r)
			case owner != nil && !r.Blackhole && r.LeadsTo(cloudprovider.TargetOf(owner)):
				t.Fatalf("a needed route is deleted: %+v", r)
			case owner != nil && r.Blackhole && nodes.Readiness(owner) == v1.ConditionUnknown:
				t.Fatalf("the blackhole of an Unknown Node is deleted: %+v", r)
			}
		}
	}
}

func checkRoutable(t *rapid.T, report routes.Report, byName map[string]*v1.Node) {
	holders := map[netip.Prefix]string{}
	for _, n := range report.Nodes {
		if n.SetNetworkUnavailable == v1.ConditionFalse && !n.Routable {
			t.Fatalf("node %s is called routable and is not", n.Name)
		}
		if !n.Routable {
			continue
		}
		for _, text := range byName[n.Name].Spec.PodCIDRs {
			i := slices.IndexFunc(report.Destinations, func(d routes.DestinationReport) bool {
				return d.Destination.String() == text
			})
			leadsThere := func(r cloudprovider.Route) bool { return r.LeadsTo(cloudprovider.TargetOf(byName[n.Name])) }
			if i < 0 ||
				!slices.ContainsFunc(report.Destinations[i].Routes, func(r cloudprovider.Route) bool {
					return leadsThere(r) && !r.Blackhole && !r.Partial
				}) ||
				slices.ContainsFunc(report.Destinations[i].Routes, func(r cloudprovider.Route) bool {
					return !leadsThere(r) && !r.Blackhole
				}) {
				t.Fatalf("node %s is routable, but %s is not delivered to it alone", n.Name, text)
			}
			for other, holder := range holders {
				if holder != n.Name && other.Overlaps(prefix(text)) {
					t.Fatalf("nodes %s and %s are both routable, and overlap", holder, n.Name)
				}
			}
			holders[prefix(text)] = n.Name
		}
	}
}

// apply returns the routes once a plan has been carried out.
func apply(report routes.Report, byName map[string]*v1.Node) (listed []cloudprovider.Route) {
	for _, d := range report.Destinations {
		listed = append(listed, slices.DeleteFunc(slices.Clone(d.Routes), func(r cloudprovider.Route) bool {
			return slices.ContainsFunc(d.Delete, func(gone cloudprovider.Route) bool { return gone.Handle == r.Handle })
		})...)
		if d.Create {
			listed = append(listed, routeTo(d.Destination.String(), byName[d.Node]))
		}
	}
	return listed
}
