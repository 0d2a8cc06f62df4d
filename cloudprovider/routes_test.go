package cloudprovider_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func TestLeadsTo(t *testing.T) {
	type target = cloudprovider.RouteTarget
	at := func(ip string) []v1.NodeAddress { return []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: ip}} }
	node := target{NodeName: "a", ProviderID: "aws:///us-east-1a/i-1", Addresses: at("fd00::1")}
	for name, tc := range map[string]struct {
		listed, node target
		want         bool
	}{
		"the ID outranks another name":  {target{NodeName: "b", ProviderID: node.ProviderID}, node, true},
		"the ID outranks the same name": {target{NodeName: "a", ProviderID: "aws:///us-east-1a/i-2"}, node, false},
		"an ID without its zone":        {target{ProviderID: "aws:///i-1"}, node, true},
		"a bare ID on the Node":         {target{ProviderID: node.ProviderID}, target{ProviderID: "i-1"}, true},
		"part of a segment":             {target{ProviderID: "aws:///-1"}, node, false},
		"another zone":                  {target{ProviderID: "aws:///us-east-1b/i-1"}, node, false},
		"another scheme":                {target{ProviderID: "metal:///i-1"}, node, false},
		"an empty path":                 {target{ProviderID: "aws:///"}, node, false},
		"a Node with no ID yet":         {target{NodeName: "a", ProviderID: "aws:///i-1"}, target{NodeName: "a"}, true},
		"a domain and no ID yet":        {target{NodeName: "a", ProviderID: "gce://p/z/a"}, target{NodeName: "a.c.p.internal"}, true},
		"a domain and another Node":     {target{NodeName: "a"}, target{NodeName: "a.example.com"}, false},
		"a name in other case":          {target{NodeName: "A"}, node, true},
		"an address in other spelling":  {target{Addresses: at("FD00:0::1")}, node, true},
		"another address":               {target{Addresses: at("fd00::2")}, node, false},
		"no target":                     {target{}, target{}, false},
	} {
		if got := (cloudprovider.Route{Target: tc.listed}).LeadsTo(tc.node); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

// Either side may hold the shorter spelling of a provider ID, and no spelling
// reaches an instance whose name merely starts or ends alike.
func FuzzLeadsTo(f *testing.F) {
	f.Add("aws:///i-1", "aws:///us-east-1a/i-1")
	f.Add("gce://p/z/a", "GCE://p/z/a/")
	f.Add("i-1", "://")
	leads := func(listed, node string) bool {
		return cloudprovider.Route{Target: cloudprovider.RouteTarget{ProviderID: listed}}.LeadsTo(cloudprovider.RouteTarget{ProviderID: node})
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		if leads(a, b) != leads(b, a) {
			t.Errorf("%q and %q match in one direction only", a, b)
		}
		if leads(a+"/i-1", b+"/i-11") || leads(a+"/i-1", b+"/xi-1") {
			t.Errorf("under %q and %q, two instances match", a, b)
		}
	})
}
