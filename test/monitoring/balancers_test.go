package monitoring_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/test/process"
)

// troubleBalancers returns what a second manager serves about load balancers, which the
// provider of the first lacks. One has no backends, and another is abandoned.
func (c troubled) troubleBalancers() (served []series) {
	port, services := process.FreePort(c), c.plane.Client.CoreV1().Services(metav1.NamespaceDefault)
	manager := c.plane.StartDeployedManager(c, nil, fmt.Sprint("--secure-port=", port), "--authorization-always-allow-paths=/metrics",
		"--cloud-provider=fake", "--controllers=service")
	await := func(name string, atLeast float64) {
		process.Eventually(c, "the manager serves "+name, func() (err error) {
			served, err = scrape(port, "")
			if err == nil && !slices.ContainsFunc(served, func(s series) bool {
				return s.name == name && s.value >= atLeast && !strings.Contains(s.labels, "pending")
			}) {
				return fmt.Errorf("it is below %v", atLeast)
			}
			return err
		})
	}
	for _, name := range []string{"empty", "abandoned"} {
		_, err := services.Create(c.Context(), &v1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 443}}},
		}, metav1.CreateOptions{})
		must(c.T, err)
	}
	await("ccmkit_load_balancers", 2)

	manager.Signal(syscall.SIGSTOP) // Or it would put the finalizer back.
	_, err := services.Patch(c.Context(), "abandoned", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	if err == nil {
		err = services.Delete(c.Context(), "abandoned", metav1.DeleteOptions{})
	}
	manager.Signal(syscall.SIGCONT)
	must(c.T, err)
	await("ccmkit_load_balancers_abandoned_total", 1)
	return slices.DeleteFunc(served, func(s series) bool {
		return !strings.HasPrefix(s.name, "ccmkit_load_balancers") && !strings.Contains(s.labels, "LoadBalancer")
	})
}
