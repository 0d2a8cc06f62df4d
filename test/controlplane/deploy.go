package controlplane

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ccmkit/ccmkit/test/process"
)

// Deploy builds a kustomization, given by its path below deploy/, and applies it.
func (p *Plane) Deploy(t testing.TB, kustomization string) {
	t.Helper()
	build := process.Command(t, nil, process.Tool(t, "kustomize"),
		"build", filepath.Join(process.Root(t), "deploy", kustomization))
	var complaints bytes.Buffer
	build.Stderr = &complaints
	manifests, err := build.Output()
	if err != nil {
		t.Fatalf("build deploy/%s: %v\n%s", kustomization, err, &complaints)
	}
	api, err := client.New(p.Config, client.Options{FieldValidation: "Strict"})
	if err != nil {
		t.Fatal(err)
	}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifests)); ; {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		applied := client.ApplyConfigurationFromUnstructured(&object)
		if err := api.Apply(t.Context(), applied, client.FieldOwner("test")); err != nil {
			t.Fatalf("apply %s %s: %v", object.GetKind(), object.GetName(), err)
		}
	}
}

// StartManager runs examples/cloud-controller-manager with no more rights than
// deploy/full grants, without leader election or a port unless flags say so.
func (p *Plane) StartManager(t testing.TB, env []string, flags ...string) *process.Process {
	t.Helper()
	p.Deploy(t, "full")
	return p.StartDeployedManager(t, env, flags...)
}

// StartDeployedManager is StartManager with the rights that earlier calls of
// Deploy granted.
func (p *Plane) StartDeployedManager(t testing.TB, env []string, flags ...string) *process.Process {
	t.Helper()
	_, kubeconfig := p.User(t, "system:serviceaccount:kube-system:ccmkit", "system:serviceaccounts")
	program := p.Manager
	if program == "" {
		program = process.Example(t, "cloud-controller-manager")
	}
	return process.Start(t, env, program, append([]string{
		"--kubeconfig=" + kubeconfig, "--leader-elect=false", "--secure-port=0", "--bind-address=127.0.0.1",
	}, flags...)...)
}
