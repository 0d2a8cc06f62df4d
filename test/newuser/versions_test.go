package newuser_test

import (
	"regexp"
	"strings"
	"testing"
)

// This only resolves versions. Building would compile Kubernetes a third time.
func TestAddingTheLibraryUpgradesNoKubernetesModule(t *testing.T) {
	t.Parallel()
	vendor := project{t, t.TempDir()}
	vendor.run(nil, "go", "mod", "init", "example.com/vendor")
	for _, name := range []string{"api", "apimachinery", "client-go", "cloud-provider", "component-base"} {
		vendor.run(nil, "go", "mod", "edit", "-require=k8s.io/"+name+"@v0.36.3")
	}
	before := vendor.versions()
	vendor.get(publish(t))
	after := vendor.versions()

	if before["k8s.io/apiserver"] != "v0.36.3" || after[module] == "" {
		t.Fatalf("the modules were %v, and are now %v", before, after)
	}
	mustStay := regexp.MustCompile(`^((sigs\.)?k8s\.io/|google\.golang\.org/grpc$|go\.opentelemetry\.io/otel$)`)
	for path, version := range before {
		if mustStay.MatchString(path) && after[path] != version {
			t.Errorf("%s went from %s to %s", path, version, after[path])
		}
	}
}

// versions returns the selected version of every module.
func (p project) versions() map[string]string {
	p.t.Helper()
	versions := map[string]string{}
	for line := range strings.Lines(p.run(nil, "go", "list", "-mod=mod", "-m", "-f={{.Path}} {{.Version}}", "all")) {
		path, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		versions[path] = version
	}
	return versions
}
