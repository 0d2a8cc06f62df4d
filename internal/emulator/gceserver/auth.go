package gceserver

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const accessToken = "loopback-token"

// Config returns a gce.conf that names the server.
func (s *Server) Config() string {
	return fmt.Sprintf("[global]\nproject-id = %s\nnetwork-name = %s\nlocal-zone = %s\nmultizone = true\napi-endpoint = %s\n",
		Project, DefaultNetwork.Name(), ZoneA, s.Endpoint())
}

// Env returns the variables with which a process finds the server, its project
// and a service account key, and looks nowhere else. From then on the server
// refuses calls without its token.
func (s *Server) Env(tb testing.TB) []string {
	tb.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		tb.Fatal(err)
	}
	account, _ := json.Marshal(map[string]string{
		"type": "service_account", "project_id": Project, "client_email": "ccm@example.invalid", "token_uri": s.url + "/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	file := filepath.Join(tb.TempDir(), "account.json")
	if err := os.WriteFile(file, account, 0o600); err != nil {
		tb.Fatal(err)
	}
	defer s.lock()()
	s.needsToken = true
	return []string{
		"GOOGLE_APPLICATION_CREDENTIALS=" + file,
		"CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE=" + s.Endpoint(),
		"GCE_METADATA_HOST=" + strings.TrimPrefix(s.url, "http://"),
		"GOOGLE_CLOUD_PROJECT=",
		"CLOUDSDK_CORE_PROJECT=",
	}
}

// serveAuth answers as the token endpoint and as the metadata server.
func (s *Server) serveAuth(w http.ResponseWriter, r *http.Request) {
	if name, ok := strings.CutPrefix(r.URL.Path, "/computeMetadata/v1/"); ok {
		unlock := s.lock()
		s.calls = append(s.calls, Call{Method: "metadata.get", Target: Link(name)})
		unlock()
	}
	switch r.URL.Path {
	case "/token", "/computeMetadata/v1/instance/service-accounts/default/token":
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, accessToken)
	case "/computeMetadata/v1/project/project-id":
		_, _ = io.WriteString(w, Project)
	case "/computeMetadata/v1/instance/network-interfaces/0/network":
		fmt.Fprintf(w, "projects/%s/networks/%s", ProjectNumber, DefaultNetwork.Name())
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) authorize(req *request) *Error {
	for _, permission := range s.permissions(req) {
		s.needed[permission] = true
		if granted := s.behavior.Granted; granted != nil && !slices.Contains(granted, permission) {
			return &Error{
				Status:  403,
				Reason:  "forbidden",
				Message: fmt.Sprintf("Required '%s' permission for '%s'", permission, req.target),
			}
		}
	}
	return nil
}

// scoped lists the collections whose permissions have another name in a scope.
var scoped = map[string][]string{
	"zones":  {"operations"},
	"global": {"operations", "addresses", "forwardingRules", "networkEndpointGroups"},
	"regions": {"operations", "backendServices", "healthChecks", "urlMaps", "networkEndpointGroups",
		"targetHttpProxies", "targetHttpsProxies", "targetTcpProxies"},
}

func (s *Server) permissions(req *request) []string {
	collection, verb := req.collection, req.verb
	if scope := req.target.segment(2); slices.Contains(scoped[scope], collection) {
		collection = strings.TrimSuffix(scope, "s") + strings.ToUpper(collection[:1]) + collection[1:]
	}
	usualVerbs := map[string]string{
		"aggregatedList": "list", "listManagedInstances": "get", "wait": "get", "insert": "create",
	}
	if usual, ok := usualVerbs[verb]; ok {
		verb = usual
	}
	if r := s.resources[req.target]; verb == "delete" && r != nil && r.AddressType == "INTERNAL" {
		verb = "deleteInternal"
	}
	if r := s.resources[req.target]; verb == "delete" && r != nil && r.Target.Collection() == "serviceAttachments" {
		verb = "pscDelete"
	}
	own := "compute." + collection + "." + verb
	switch req.method() {
	case "routes.insert":
		return []string{own, "compute.networks.updatePolicy", "compute.instances.use"}
	case "routes.delete", "firewalls.delete":
		return []string{own, "compute.networks.updatePolicy"}
	case "instanceGroupManagers.delete":
		return []string{own, "compute.instanceGroups.delete"}
	case "networkEndpointGroups.delete":
		return []string{own, "compute.instances.use"}
	case "instances.setDiskAutoDelete":
		return []string{own, "compute.disks.update"}
	case "instances.attachDisk":
		if strings.Contains(string(req.body), `"READ_ONLY"`) {
			return []string{own, "compute.disks.useReadOnly"}
		}
		return []string{own, "compute.disks.use"}
	}
	return []string{own}
}
