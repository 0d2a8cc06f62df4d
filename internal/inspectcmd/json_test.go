package inspectcmd

import (
	"encoding/json"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// fieldsOf returns the JSON names of a struct's fields, and the structs in them.
func fieldsOf(object reflect.Type) (names []string, inner []reflect.Type) {
	for _, field := range reflect.VisibleFields(object) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			continue
		}
		names = append(names, name)
		kind := field.Type
		if kind.Kind() == reflect.Slice {
			kind = kind.Elem()
		}
		if kind.Kind() == reflect.Struct && kind != reflect.TypeFor[netip.Prefix]() {
			inner = append(inner, kind)
		}
	}
	return names, inner
}

// The manual's table is the promise to scripts.
func TestJSONHasTheFieldsThatTheManualLists(t *testing.T) {
	manual, err := os.ReadFile("../../docs/guides/inspect.md")
	if err != nil {
		t.Fatal(err)
	}
	for open := []reflect.Type{reflect.TypeFor[document]()}; len(open) > 0; open = open[1:] {
		names, inner := fieldsOf(open[0])
		open = append(open, inner...)
		if cell := "| `" + strings.Join(names, "`, `") + "` |"; !strings.Contains(string(manual), cell) {
			t.Errorf("the manual has no row for %s with %s", open[0].Name(), cell)
		}
	}
}

func TestScriptFindsEveryListAndPlainTargets(t *testing.T) {
	inScene(t, func(s *scene) {
		s.register(s.nextNode("a"), fake.KubeletOptions{})
		s.cloud.AddRoute(cloudprovider.Route{Destination: netip.MustParsePrefix("10.244.99.0/24"), Target: cloudprovider.RouteTarget{NodeName: "old"}, Partial: true})
		s.cluster.Add(s.volume("data", "departed"), pod("db", "a", "data", v1.PodPending))
		s.client.Inject(fake.APIFault{Resource: "leases", Err: os.ErrClosed})

		stdout, _ := s.run(exitUnknown, "-o", "json")
		var d document
		s.must(json.Unmarshal([]byte(stdout), &d))
		if d.Doubts[0].Nodes == nil || d.Nodes[0].Taints == nil || d.Nodes[0].Routes[0].Targets == nil || d.VolumeConflicts[0].Blockers == nil {
			s.Errorf("an empty list is null or left out:\n%s", stdout)
		}
		wantParts(s, strings.Join(strings.Fields(stdout), ""), `"targets":[{"node":"old","blackhole":false,"partial":true}]`)
	})
}
