"""A full-screen text box that prints its input events as JSON, and obeys lines on stdin."""

import json
import os
import tkinter

KINDS = {
    "<ButtonPress>": "press",
    "<ButtonRelease>": "release",
    "<B1-Motion>": "motion",
    "<KeyPress>": "keydown",
    "<KeyRelease>": "keyup",
}


def report(kind, **details):
    print(json.dumps({"kind": kind, **details}), flush=True)


def main():
    root = tkinter.Tk()
    width, height = root.winfo_screenwidth(), root.winfo_screenheight()
    root.geometry(f"{width}x{height}+0+0")
    box = tkinter.Text(root, background="white", borderwidth=0, highlightthickness=0)
    box.pack(fill="both", expand=True)
    square = tkinter.Frame(root, background="#ff0000", width=20, height=20)
    square.place(x=width * 3 // 4 - 10, y=height // 5 - 10)
    for sequence, kind in KINDS.items():
        root.bind_all(
            sequence,
            lambda e, kind=kind: report(
                kind, at=[e.x_root, e.y_root], button=e.num, key=e.keysym, state=e.state
            ),
        )

    def obey(*_):
        for command in os.read(0, 4096).decode().split() or ["quit"]:
            if command == "quit":
                root.destroy()
            else:
                root.winfo_pointerxy()  # A round trip, so that every earlier event has arrived.
                root.update()
                if command == "clear":
                    box.delete("1.0", "end")
                    box.focus_force()
                    root.update()
                report("answer", text=box.get("1.0", "end-1c"))

    root.tk.createfilehandler(0, tkinter.READABLE, obey)
    root.wait_visibility()
    box.focus_force()
    root.update()
    report("ready")
    root.mainloop()


if __name__ == "__main__":
    main()
