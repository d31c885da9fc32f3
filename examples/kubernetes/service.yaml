# The pages and the API, which also takes feedback. Spans go to your Collector, and not here.
apiVersion: v1
kind: Service
metadata:
  name: spanjudge
spec:
  selector: {app.kubernetes.io/name: spanjudge, app.kubernetes.io/component: web}
  ports:
    - {name: http, port: 80, targetPort: http}
