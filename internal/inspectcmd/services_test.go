package inspectcmd

import (
	"errors"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/loadbalancers"
)

func balanced(name string) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Finalizers: []string{"service.kubernetes.io/load-balancer-cleanup"}},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer},
	}
}

func TestServicesThatWaitAreListed(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a")
		served, failing := balanced("served"), balanced("failing")
		served.Status.LoadBalancer = fake.LoadBalancer{Address: "192.0.2.1"}.Status()
		failing.Status.Conditions = []metav1.Condition{{
			Type: loadbalancers.ConditionReady, Status: "False", Reason: "EnsureFailed", Message: "no quota\x1b", LastTransitionTime: metav1.Now(),
		}}
		s.cluster.Add(served, failing, balanced("new"), deleted(balanced("old")), &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: "plain"}})
		pass(time.Minute)

		stdout, _ := s.run(exitAgree)
		wantParts(s, strings.Join(strings.Fields(stdout), " "),
			`shop/failing EnsureFailed 64s no quota\x1b`, "shop/new Pending 64s It has no address", "shop/old Deleting 64s")
		if d := s.json(exitAgree); len(d.WaitingServices) != 3 || !d.ServicesChecked {
			s.Errorf("got the Services %v, and servicesChecked=%v", d.WaitingServices, d.ServicesChecked)
		}
	})
}

func TestServicesNeedNotBeListable(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a")
		pass(time.Minute)
		s.client.Inject(fake.APIFault{Resource: "services", Err: apierrors.NewForbidden(v1.Resource("services"), "", errors.New("no"))})
		stdout, stderr := s.run(exitAgree)
		wantParts(s, stdout, "Services were not checked")
		if stderr != "" {
			s.Errorf("it complained: %s", stderr)
		}
	})
}
