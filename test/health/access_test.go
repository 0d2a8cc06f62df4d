package health_test

import (
	"context"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// The check rests on a real server saying "forbidden" before "not found".
func testMissingRules(t *testing.T, plane *controlplane.Plane) {
	config, _ := plane.User(t, "nobody")
	client := kubernetes.NewForConfigOrDie(config)
	controller, err := nodelifecycle.New(client, informers.NewSharedInformerFactory(client, 0).Core().V1().Nodes(),
		nodelifecycle.Options{ManageTaints: true})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), process.Patience)
	defer cancel()
	if err = controller.Run(ctx); !apierrors.IsForbidden(err) {
		t.Fatalf("Run returned %v, want it to be forbidden", err)
	}
	for resource, verbs := range map[string][]string{
		"leases": {"get", "list", "watch"}, "pods": {"list", "watch"}, "pods/status": {"patch"},
		"nodes": {"get", "patch"}, "nodes/status": {"patch"},
	} {
		for _, verb := range verbs {
			if rule := `resources: ["` + resource + `"], verbs: ["` + verb + `"]`; !strings.Contains(err.Error(), rule) {
				t.Errorf("the error does not name the rule %s:\n%v", rule, err)
			}
		}
	}
}
