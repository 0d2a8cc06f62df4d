version: "2"

run:
  timeout: 20m
  allow-parallel-runners: true
  relative-path-mode: cfg

linters:
  default: standard
  disable: [govet] # make vet runs it.
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gochecknoinits
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - {pattern: '^time\.(After|NewTimer)$', msg: "use internal/timing, which is safe in virtual time"}
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: superfluous-else
        - name: unexported-return
    # Imports point one way: examples, ccm, inspect, the controllers and upstream, cloudprovider.
    depguard:
      rules:
        cloud-sdks:
          files: ["$all", "!**/cloudprovider/aws/**", "!**/cloudprovider/gce/**", "!$test"]
          deny:
            - {pkg: github.com/aws, desc: only cloudprovider/aws imports the AWS SDK}
            - {pkg: google.golang.org/api, desc: only cloudprovider/gce imports the Google SDK}
        library:
          files:
            - "**/cloudprovider/**"
            - "${base-path}/fake/**"
            - "${base-path}/internal/**"
            - "!${base-path}/internal/teardowncmd/**"
            - "!${base-path}/internal/inspectcmd/**"
            - "${base-path}/routes/**"
            - "${base-path}/nodelifecycle/**"
            - "${base-path}/cloudnode/**"
            - "${base-path}/volumes/**"
            - "${base-path}/loadbalancers/**"
            - "${base-path}/teardown/**"
            - "!$test"
          deny:
            - {pkg: github.com/ccmkit/ccmkit/ccm, desc: &ccm ccm imports the library and not the reverse}
            - {pkg: github.com/ccmkit/ccmkit/examples, desc: &examples examples import the library and not the reverse}
            - {pkg: github.com/ccmkit/ccmkit/routes, desc: &apart "only inspect, ccm and the examples import a controller"}
            - {pkg: github.com/ccmkit/ccmkit/nodelifecycle, desc: *apart}
            - {pkg: github.com/ccmkit/ccmkit/cloudnode, desc: *apart}
            - {pkg: github.com/ccmkit/ccmkit/volumes, desc: *apart}
            - {pkg: github.com/ccmkit/ccmkit/loadbalancers, desc: *apart}
            - {pkg: github.com/ccmkit/ccmkit/teardown, desc: *apart}
            - {pkg: github.com/ccmkit/ccmkit/inspect, desc: inspect imports the controllers and not the reverse}
            - {pkg: github.com/ccmkit/ccmkit/cloudprovider/aws, desc: &sdk it would compile a cloud SDK}
            - {pkg: github.com/ccmkit/ccmkit/cloudprovider/gce, desc: *sdk}
            - {pkg: k8s.io/apiserver, desc: &server only ccm may compile the API server}
            - {pkg: k8s.io/cloud-provider/app, desc: *server}
            - {pkg: k8s.io/controller-manager, desc: *server}
        tools:
          files:
            - "${base-path}/inspect/**"
            - "${base-path}/internal/inspectcmd/**"
            - "${base-path}/internal/teardowncmd/**"
            - "!$test"
          deny:
            - {pkg: github.com/ccmkit/ccmkit/ccm, desc: *ccm}
            - {pkg: github.com/ccmkit/ccmkit/examples, desc: *examples}
            - {pkg: github.com/ccmkit/ccmkit/cloudprovider/aws, desc: *sdk}
            - {pkg: github.com/ccmkit/ccmkit/cloudprovider/gce, desc: *sdk}
            - {pkg: k8s.io/apiserver, desc: *server}
            - {pkg: k8s.io/cloud-provider/app, desc: *server}
            - {pkg: k8s.io/controller-manager, desc: *server}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ccmkit/ccmkit]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
